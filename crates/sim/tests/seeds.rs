//! The first few seeds. `cargo xtask simulate` runs the rest.

#[test]
fn seeds_pass_and_replay_exactly() {
    for seed in 0..200 {
        let run = || kurier_sim::run(seed).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(run(), run(), "seed {seed}");
    }
}
