//! Kafka's rules for topic names.

use kafka_protocol::protocol::StrBytes;

use crate::messages::TopicName;

const MAX_LEN: usize = 249;

/// Applies Kafka's rules for topic names, and says which one `name` breaks.
pub fn check_topic_name(name: &str) -> Result<(), String> {
    let illegal = |c: &char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '_' | '-');
    if name.len() > MAX_LEN {
        Err(format!(
            "a topic name has at most {MAX_LEN} bytes, and this one has {}",
            name.len()
        ))
    } else if matches!(name, "" | "." | "..") {
        Err(format!(
            "{name:?} is not a topic name: Kafka refuses \"\", \".\" and \"..\""
        ))
    } else if let Some(found) = name.chars().find(illegal) {
        Err(format!(
            "topic name {name:?} contains {found:?}; use only ASCII letters, digits, '.', '_' and '-'"
        ))
    } else {
        Ok(())
    }
}

/// A name in the form that messages hold.
pub fn wire_topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}
