//! Asking the cluster about the topic, before anything is read.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use kurier::{Error, ErrorKind, Producer, TopicDescription};

/// How long a cluster may take to show that it is there.
const FIRST_CONTACT: Duration = Duration::from_secs(3);

pub enum Contact {
    TopicExists {
        partitions: u32,
    },
    /// The first send creates the topic, if the brokers allow that.
    TopicMissing,
    /// Nothing is known of the topic, and sending will show whether it can be written to.
    Undecided,
    Unreachable(Error),
}

/// A wrong address should not take a whole delivery timeout to show. A user who has set that
/// timeout has chosen how long to wait for brokers, and so the cluster is never called unreachable.
///
/// # Errors
///
/// If the topic's name is illegal.
pub fn look_up(producer: &Producer, topic: &str) -> Result<Contact, Error> {
    let client = producer.client()?;
    let config = producer.config();
    if config.delivery_timeout_is_set {
        let description = client.describe_topic(topic);
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(description.wait()));
        let answer = receiver.recv_timeout(FIRST_CONTACT.min(config.delivery_timeout));
        return match answer.map(interpret) {
            Ok(Ok(Contact::Unreachable(_))) | Err(_) => Ok(Contact::Undecided),
            Ok(contact) => contact,
        };
    }
    let started = Instant::now();
    loop {
        match client.describe_topic(topic).wait() {
            Err(error)
                if error.kind() == ErrorKind::Connection && started.elapsed() < FIRST_CONTACT =>
            {
                thread::sleep(FIRST_CONTACT / 10);
            }
            answer => return interpret(answer),
        }
    }
}

fn interpret(answer: Result<TopicDescription, Error>) -> Result<Contact, Error> {
    let error = match answer {
        Ok(topic) => {
            let partitions = topic.partitions().len() as u32;
            return Ok(Contact::TopicExists { partitions });
        }
        Err(error) => error,
    };
    match error.kind() {
        ErrorKind::InvalidTopic => Err(error),
        ErrorKind::UnknownTopic => Ok(Contact::TopicMissing),
        ErrorKind::Rejected => Ok(Contact::Undecided),
        _ => Ok(Contact::Unreachable(error)),
    }
}
