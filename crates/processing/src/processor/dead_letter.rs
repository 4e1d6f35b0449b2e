//! Setting aside a record that its handler keeps failing.

use kurier_consumer::Message;
use kurier_producer::Topic;
use kurier_protocol::{Header, Record};

/// How many characters of the handler's error go into the header.
const MAX_ERROR_CHARS: usize = 1000;

#[derive(Clone)]
pub(super) struct DeadLetters {
    pub(super) topic: Topic,
    /// How many attempts the handler gets first.
    pub(super) attempts: u32,
}

impl DeadLetters {
    /// Waits until the record is stored. It gets a new timestamp, since the topic's retention could
    /// remove a record with an old one before anyone had seen it.
    pub(super) async fn write(self, message: Message, error: String) -> Result<(), String> {
        let partition = message.partition().to_string();
        let offset = message.offset().to_string();
        let error: String = error.chars().take(MAX_ERROR_CHARS).collect();
        let mut headers: Vec<_> = message.record().header_iter().collect();
        headers.extend([
            Header::new("kurier.dead-letter.topic", message.topic()),
            Header::new("kurier.dead-letter.partition", &partition),
            Header::new("kurier.dead-letter.offset", &offset),
            Header::new("kurier.dead-letter.error", &error),
        ]);
        let record = Record::from_parts(message.key(), message.value()).headers(&headers);
        let cause = match self.topic.send(record).await {
            Err(refusal) => refusal.to_string(),
            Ok(receipt) => match receipt.await {
                Ok(_) => return Ok(()),
                Err(failure) => failure.to_string(),
            },
        };
        Err(format!("the dead-letter topic did not take it: {cause}"))
    }
}
