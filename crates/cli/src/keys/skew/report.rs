//! The findings in words and bars.

use clap::ValueEnum;

use super::advice::EVEN_ENOUGH;
use super::findings::{Capacity, Findings, HotKey, Key, Split, Topic, Writer};
use crate::document::{Bar, Bars, Document, Mark};
use crate::encoding::Encoding;
use crate::output::{counted, grouped, percent, shortened};

const MOST_BARS: usize = 64;
/// With fewer records than this for each partition, chance alone makes a skew.
const FAIR_SAMPLE: u64 = 100;

pub(super) fn document(found: &Findings) -> Document {
    let Findings {
        partitions,
        records,
        hash,
        ..
    } = *found;
    let title = format!(
        "{} over {}",
        counted(records, "record"),
        counted(partitions.into(), "partition")
    );
    let mut page = Document::new(title);
    let keys = found.about("distinct_keys", found.distinct_keys, "distinct key");
    let encoding = found
        .encoding
        .to_possible_value()
        .unwrap_or_else(|| "".into());
    page.text(match found.topic {
        Some(_) => format!("{keys}."),
        None => format!(
            "{keys}, encoded as {} and placed by {hash}.",
            encoding.get_name()
        ),
    });
    if found.null_keys > 0 {
        let spread = if found.topic.is_some() {
            ""
        } else {
            ", and taken as spread evenly"
        };
        page.text(format!(
            "Without a key{spread}: {}.",
            counted(found.null_keys, "record")
        ));
    }
    for note in &found.notes {
        page.text(note);
    }

    load(&mut page, found);
    hot_keys(&mut page, found);
    if let Some(topic) = &found.topic {
        writers(&mut page, found, topic);
    }
    salting(&mut page, found);
    if let Some(rates) = &found.capacity {
        capacity(&mut page, rates);
    }
    page
}

impl Findings {
    /// A count with its noun, marked if the figure of that name is an estimate.
    fn about(&self, figure: &str, count: u64, noun: &str) -> String {
        if self.estimates.contains(&figure) {
            format!("About {} (an estimate)", counted(count, noun))
        } else {
            counted(count, noun)
        }
    }

    /// Charts a load. The load after salting gets the scale of the present one, so the two compare.
    fn bars(&self, page: &mut Document, load: &[u64]) {
        let mut shown: Vec<_> = (0..load.len()).collect();
        if shown.len() > MOST_BARS {
            page.text(format!(
                "The {MOST_BARS} busiest partitions; --json has them all."
            ));
            shown.sort_by_key(|&partition| std::cmp::Reverse(load[partition]));
            shown.truncate(MOST_BARS);
        }
        let total = self.records as f64;
        let mean = total / f64::from(self.partitions);
        let bar = |partition: usize| {
            let records = load[partition];
            Bar {
                label: partition.to_string(),
                value: records as f64,
                caption: format!("{} ({})", grouped(records), percent(records as f64 / total)),
                stands_out: records as f64 > mean * EVEN_ENOUGH,
            }
        };
        let bars = shown.into_iter().map(bar).collect();
        page.bars(Bars {
            bars,
            scale: mean * self.skew,
            mark: Some(Mark {
                name: "mean",
                value: mean,
            }),
        });
    }
}

impl Key {
    fn brief(&self) -> String {
        if self.key.is_empty() {
            "(empty)".to_owned()
        } else {
            shortened(&self.key, 60)
        }
    }
}

fn load(page: &mut Document, found: &Findings) {
    page.heading("Load by partition");
    found.bars(page, &found.records_by_partition);
    page.text(format!(
        "The busiest partition has {:.2} times the mean.",
        found.skew
    ));
    if !found.empty_partitions.is_empty() {
        let list: Vec<_> = found
            .empty_partitions
            .iter()
            .map(usize::to_string)
            .collect();
        let empty = counted(list.len() as u64, "empty partition");
        page.text(format!("{empty}: {}", shortened(&list.join(", "), 100)));
    }
    if found.records < FAIR_SAMPLE * u64::from(found.partitions) {
        page.text("With so few records, some of this is chance.");
    }
}

fn hot_keys(page: &mut Document, found: &Findings) {
    page.heading("Heaviest keys");
    if found.hot_keys.is_empty() {
        page.text("No key stands out.");
        return;
    }
    let row = |hot: &HotKey| {
        let count = if hot.records_at_most > hot.records {
            format!(
                "{} to {}",
                grouped(hot.records),
                grouped(hot.records_at_most)
            )
        } else {
            grouped(hot.records)
        };
        let partition = hot
            .partition
            .map_or("several".to_owned(), |only| only.to_string());
        vec![hot.key.brief(), count, percent(hot.share), partition]
    };
    page.table(
        &["key", "records", "share", "partition"],
        1,
        found.hot_keys.iter().map(row),
    );
    if found.estimates.contains(&"hot_keys") {
        page.text("A count that is given as a range is an estimate.");
    }
}

fn writers(page: &mut Document, found: &Findings, topic: &Topic) {
    page.heading("Writers");
    for Writer {
        hash,
        partitions,
        share,
    } in &topic.writers
    {
        let when = if *partitions < found.partitions {
            ", an earlier or pinned count,"
        } else {
            ""
        };
        let share = percent(*share);
        page.text(format!(
            "{hash} over {partitions} partitions{when} explains {share} of a sample of keys."
        ));
    }
    let explained: f64 = topic.writers.iter().map(|writer| writer.share).sum();
    if explained < 0.99 {
        page.text(format!(
            "No known hash explains {}: there are too few keys to tell, or the writers choose \
             partitions themselves.",
            if topic.writers.is_empty() {
                "the keys"
            } else {
                "the rest"
            }
        ));
    }
    if topic.split_keys == 0 {
        let sampled = if found.estimates.contains(&"split_keys") {
            "sampled "
        } else {
            ""
        };
        page.text(format!("No {sampled}key is in more than one partition."));
        return;
    }
    let split = found.about("split_keys", topic.split_keys, "key");
    page.text(format!(
        "{split} found in more than one partition, and so in no fixed order."
    ));
    let row = |split: &Split| {
        let [first, second] = split.partitions;
        vec![split.key.brief(), format!("{first}, {second}")]
    };
    page.table(
        &["for example", "partitions"],
        1,
        topic.split_examples.iter().map(row),
    );
}

fn salting(page: &mut Document, found: &Findings) {
    page.heading("Suggested salting");
    let Some(salting) = &found.salting else {
        if found.skew > EVEN_ENOUGH {
            page.text(format!(
                "None: salting would not even this load out under {}.",
                found.hash
            ));
        } else {
            page.text("None: the load is even enough.");
        }
        return;
    };
    page.text(format!(
        "Under {}, this plan would bring the busiest partition to about {:.2} times the mean, if \
         each hot key has many sub-keys. --plan FILE saves it.",
        found.hash, salting.predicted_skew
    ));
    page.code(
        salting
            .plan
            .lines()
            .map(|line| shortened(line, 400) + "\n")
            .collect::<String>(),
    );
    found.bars(page, &salting.predicted_records_by_partition);
    page.text(
        "Salt by a sub-key, such as an order id, to keep each sub-key's order. Starting or changing \
         a plan moves those records, so let readers catch up first. Salting breaks compaction by key.",
    );
    if found.encoding != Encoding::String {
        page.text(
            "A suffix would spoil these keys for their deserializer: give the plan to a Spreader.",
        );
    }
}

fn capacity(page: &mut Document, rates: &Capacity) {
    let Capacity {
        target_rate,
        consumer_rate,
        heaviest_key_rate,
        ..
    } = *rates;
    page.heading("Partitions needed");
    page.text(format!(
        "{target_rate} records a second, at {consumer_rate} for each consumer, need {} if the load \
         is even.",
        counted(rates.partitions_if_even, "partition")
    ));
    page.text(match rates.partitions_for_these_keys {
        Some(count) => format!("With these keys, unsalted, they need about {}.", grouped(count.into())),
        None if heaviest_key_rate > consumer_rate => format!(
            "With these keys, unsalted, no count is enough: the heaviest brings {heaviest_key_rate:.0} a \
             second. Salt it over {} buckets or more.",
            (heaviest_key_rate / consumer_rate).ceil()
        ),
        None => "With these keys no count that kurier supports is enough.".to_owned(),
    });
}
