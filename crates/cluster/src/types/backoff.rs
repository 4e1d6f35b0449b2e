use std::time::Duration;

/// A wait that doubles with each failure, up to a cap.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Backoff {
    /// The wait after one failure.
    pub base: Duration,
    /// The cap.
    pub max: Duration,
}

impl Backoff {
    /// A backoff between two numbers of milliseconds.
    pub const fn millis(base: u64, max: u64) -> Self {
        Self {
            base: Duration::from_millis(base),
            max: Duration::from_millis(max),
        }
    }

    /// The wait after this many failures in a row, give or take a fifth so that clients spread out.
    pub fn after(&self, failures: u32, random: &mut fastrand::Rng) -> Duration {
        // The floors keep a setting of zero from turning an outage into a busy loop.
        let base = self.base.max(Duration::from_millis(1));
        let max = self.max.max(base).max(Duration::from_millis(10));
        let wait = base
            .saturating_mul(1 << failures.saturating_sub(1).min(20))
            .min(max);
        (wait / 100).saturating_mul(random.u32(80..=120))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_to_the_cap_with_jitter_and_are_never_zero() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut range = |backoff: Backoff, failures| {
            let waits: Vec<_> = (0..2000)
                .map(|_| backoff.after(failures, &mut random))
                .collect();
            (
                waits.iter().min().unwrap().as_micros(),
                waits.iter().max().unwrap().as_micros(),
            )
        };
        assert_eq!(range(Backoff::millis(50, 1000), 1), (40_000, 60_000));
        assert_eq!(range(Backoff::millis(50, 1000), 3), (160_000, 240_000));
        assert_eq!(
            range(Backoff::millis(50, 1000), u32::MAX),
            (800_000, 1_200_000)
        );
        assert_eq!(range(Backoff::millis(0, 0), 1), (800, 1200));
    }
}
