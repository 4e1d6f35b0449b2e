use std::fmt;

use hdrhistogram::Histogram;

/// Larger values count as this, which is 12 days in microseconds.
const LARGEST: u64 = 1 << 40;

/// Measurements, in fixed memory. The count and the sum are exact, and percentiles are within 7%.
#[derive(Clone, Default)]
pub struct Distribution {
    sum: u64,
    /// `None` until it has a value, as a producer can have many topics.
    values: Option<Box<Histogram<u64>>>,
}

impl Distribution {
    /// How many there are.
    pub fn count(&self) -> u64 {
        self.values.as_ref().map_or(0, |values| values.len())
    }

    /// Their sum.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// Their mean, or 0 if there are none.
    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count().max(1) as f64
    }

    /// The value that this percentage of them do not exceed, or 0 if there are none.
    pub fn percentile(&self, percent: f64) -> u64 {
        let values = self.values.as_ref().filter(|values| !values.is_empty());
        values.map_or(0, |values| {
            values.value_at_quantile(percent.clamp(0.0, 100.0) / 100.0)
        })
    }

    /// Only those that were not yet in `earlier`, an older snapshot of the same thing.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let mut recent = self.clone();
        match recent
            .values
            .as_mut()
            .zip(earlier.values.as_ref())
            .map(|(all, old)| all.subtract(&**old))
        {
            Some(Ok(())) => Self {
                sum: self.sum.saturating_sub(earlier.sum),
                ..recent
            },
            // It has started again from zero since.
            Some(Err(_)) | None => self.clone(),
        }
    }
}

#[doc(hidden)]
impl Distribution {
    pub fn add(&mut self, value: u64) {
        let value = value.min(LARGEST);
        self.sum = self.sum.wrapping_add(value);
        // It grows to fit, and so cannot fail.
        let _ = self.histogram().map(|values| values.record(value));
    }

    pub fn merge(&mut self, other: &Self) {
        self.sum = self.sum.wrapping_add(other.sum);
        let _ = other
            .values
            .as_ref()
            .and_then(|theirs| Some(self.histogram()?.add(&**theirs)));
    }

    pub fn standard_deviation(&self) -> f64 {
        self.values.as_ref().map_or(0.0, |values| values.stdev())
    }

    /// The bytes that the counts take.
    pub fn footprint(&self) -> usize {
        self.values
            .as_ref()
            .map_or(0, |values| values.distinct_values() * size_of::<u64>())
    }

    fn histogram(&mut self) -> Option<&mut Histogram<u64>> {
        if self.values.is_none() {
            self.values = Histogram::new(1).ok().map(Box::new);
        }
        self.values.as_deref_mut()
    }
}

impl fmt::Debug for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p99] = [50.0, 99.0].map(|percent| self.percentile(percent));
        write!(f, "{{ count: {}, p50: {p50}, p99: {p99} }}", self.count())
    }
}

#[test]
fn a_window_has_its_own_percentiles() {
    let mut all = Distribution::default();
    (1..=1000).for_each(|value| all.add(value));
    let earlier = all.clone();
    assert!((500..535).contains(&all.percentile(50.0)) && all.mean() == 500.5);
    (0..10).for_each(|_| all.add(1_000_000));
    let recent = all.since(&earlier);
    assert_eq!((recent.count(), recent.sum()), (10, 10_000_000));
    assert!((1_000_000..1_070_000).contains(&recent.percentile(1.0)));
    assert_eq!(
        (
            all.since(&all).percentile(50.0),
            earlier.since(&all).count()
        ),
        (0, 1000)
    );
}
