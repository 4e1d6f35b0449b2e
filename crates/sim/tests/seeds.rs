//! The first few seeds of each mode. `cargo xtask simulate` runs the rest.

use kurier_sim::Mode;
use tracing::subscriber::NoSubscriber;

fn check_first_seeds(count: u64, mode: Mode) {
    for seed in 0..count {
        let run = || {
            kurier_sim::run(seed, mode)
                .unwrap_or_else(|error| panic!("seed {seed}, {mode:?}: {error:#}"))
        };
        assert_eq!(run(), run(), "seed {seed}, {mode:?}");
    }
}

#[test]
fn seeds_pass_and_replay_exactly() {
    for transactions in [false, true] {
        for readers in [false, true] {
            let mode = Mode {
                transactions,
                readers,
                groups: false,
            };
            check_first_seeds(60, mode);
        }
    }
}

#[test]
fn seeds_of_groups_pass_and_replay_exactly() {
    // With no logging set up at all, a consumer reports dropped messages on standard error.
    let _logging = tracing::subscriber::set_default(NoSubscriber::new());
    let mode = Mode {
        groups: true,
        ..Mode::default()
    };
    check_first_seeds(10, mode);
}
