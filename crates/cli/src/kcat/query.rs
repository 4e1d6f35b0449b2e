//! `kcat -Q`

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use kurier::{Client, TopicPartition};
use kurier_protocol::list_offsets::{IsolationLevel, LogPoint};

use super::json::Json;
use crate::output::buffered_output;

/// What kcat prints where no record is as late as the time.
const END: i64 = -1;

pub fn print(client: &Client, queries: &[String], json: bool) -> Result<()> {
    let mut points = BTreeMap::new();
    for query in queries {
        let (id, point) =
            parse(query).with_context(|| format!("{query:?} is not TOPIC:PARTITION:MILLIS"))?;
        ensure!(
            points.insert(id, point).is_none(),
            "ask about each partition only once"
        );
    }
    ensure!(!points.is_empty(), "give -t TOPIC:PARTITION:MILLIS");
    let isolation = IsolationLevel::new(client.config().read_committed);
    let mut offsets = Vec::new();
    for (id, offset) in client.offsets_of(points, isolation).wait()? {
        offsets.push((id, offset?.unwrap_or(END)));
    }
    let mut out = buffered_output();
    if json {
        let topics = offsets
            .chunk_by(|a, b| a.0.topic == b.0.topic)
            .map(topic_json);
        Json::Object(topics.collect()).write(&mut out)?;
    } else {
        for (id, offset) in &offsets {
            writeln!(out, "{} [{}] offset {offset}", id.topic, id.partition)?;
        }
    }
    Ok(out.flush()?)
}

fn parse(query: &str) -> Option<(TopicPartition, LogPoint)> {
    let (topic, rest) = query.split_once(':')?;
    let (partition, millis) = rest.split_once(':')?;
    let point = match millis.parse().ok()? {
        -1 => LogPoint::End,
        -2 => LogPoint::Start,
        millis => LogPoint::Time(millis),
    };
    Some((TopicPartition::new(topic, partition.parse().ok()?), point))
}

/// `offsets` are of one topic, and are not empty.
fn topic_json(offsets: &[(TopicPartition, i64)]) -> (String, Json<'static>) {
    let topic = offsets[0].0.topic.to_string();
    let mut fields = vec![("topic".to_owned(), Json::text(&topic))];
    for (id, offset) in offsets {
        let entry = [
            ("partition", Some(Json::number(id.partition))),
            ("offset", Some(Json::Number(*offset))),
        ];
        fields.push((id.partition.to_string(), Json::object(entry)));
    }
    (topic, Json::Object(fields))
}
