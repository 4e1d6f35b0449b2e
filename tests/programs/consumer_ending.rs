//! Marks three messages done, and then ends without closing its consumer.
//!
//! `consumer_ending BOOTSTRAP TOPIC return|exit`

use std::error::Error;

use kurier::Consumer;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [bootstrap, topic, ending] = &arguments[..] else {
        return Err("three arguments are needed".into());
    };
    let consumer = Consumer::builder(bootstrap)
        .group(topic)
        .subscribe([topic])
        .build()?;
    for _ in 0..3 {
        consumer.recv_blocking()?.ok_or("closed")?.done();
    }
    let _in_hand = consumer.recv_blocking()?;
    if ending == "exit" {
        std::process::exit(0);
    }
    Ok(())
}
