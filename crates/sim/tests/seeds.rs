//! The first few seeds of each mode. `cargo xtask simulate` runs the rest.

use kurier_sim::Mode;

#[test]
fn seeds_pass_and_replay_exactly() {
    for transactions in [false, true] {
        for readers in [false, true] {
            let mode = Mode {
                transactions,
                readers,
            };
            for seed in 0..60 {
                let run = || {
                    kurier_sim::run(seed, mode)
                        .unwrap_or_else(|error| panic!("seed {seed}, {mode:?}: {error:#}"))
                };
                assert_eq!(run(), run(), "seed {seed}, {mode:?}");
            }
        }
    }
}
