//! The first few seeds, and those that have found a fault. `cargo xtask simulate` runs the rest.

#[test]
fn seeds_pass_and_replay_exactly() {
    let found_a_fault = [587_683, 797_867];
    let plain = (0..200).chain(found_a_fault).map(|seed| (seed, false));
    for (seed, transactions) in plain.chain((0..100).map(|seed| (seed, true))) {
        let run = || {
            kurier_sim::run(seed, kurier_sim::Mode { transactions })
                .unwrap_or_else(|e| panic!("seed {seed}: {e}"))
        };
        assert_eq!(run(), run(), "seed {seed}");
    }
}
