//! Refuses a queue that was declared to drop messages.
//!
//! AMQP has no way to ask for a queue's arguments. But the broker names one that differs each time that the queue is
//! declared with others. Policies do not show, and their losses are left to the messages' numbers.

use super::link::{Link, NOT_FOUND, declare_queue, wait};
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use rowtide_core::{Error, Fault, Result};
use std::collections::BTreeMap;

/// Does nothing if the queue is missing, or if the account may not declare it.
pub(super) fn check_queue(link: &Link, queue: &str) -> Result<()> {
    match declare_queue(&link.spare_channel()?, queue, true) {
        Err(error) if error.code == Some(NOT_FOUND) => return Ok(()),
        found => found?,
    };
    let arguments = discover(link, queue)?;
    let value = |name: &str| arguments.get(name).map(String::as_str);
    let rejects_when_full = value("x-overflow").is_some_and(|overflow| overflow.starts_with("reject-publish"));
    let limit = ["x-max-length", "x-max-length-bytes"].into_iter().find(|name| value(name).is_some());
    let cause = match () {
        () if value("x-queue-type") == Some("stream") => "is a stream, which does not keep a consumer's place".into(),
        () if value("x-message-ttl").is_some() => "has x-message-ttl, and so drops messages that wait".into(),
        () if let Some(limit) = limit.filter(|_| !rejects_when_full) => {
            format!("has {limit}, and drops messages when it is full")
        }
        () => return Ok(()),
    };
    Err(Error::setup(format!("the queue {queue} {cause}"))
        .fix("name a queue that is missing, and rowtide creates it")
        .fix("declare a classic or a quorum queue with no x-message-ttl, and with x-overflow=reject-publish for any limit"))
}

fn discover(link: &Link, queue: &str) -> Result<BTreeMap<String, String>> {
    let mut known = BTreeMap::<String, String>::new();
    loop {
        let mut arguments = FieldTable::default();
        for (name, value) in &known {
            let number = value.parse().map(AMQPValue::LongLongInt).or(value.parse().map(AMQPValue::Boolean));
            arguments.insert(name.as_str().into(), number.unwrap_or(AMQPValue::LongString(value.as_str().into())));
        }
        let declared =
            wait(link.spare_channel()?.queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments));
        let Err(error) = declared else { return Ok(known) };
        if error.fault == Fault::Retry && error.code.is_none() {
            return Err(error);
        }
        match differing_argument(&error.cause).filter(|(name, _)| !known.contains_key(*name)) {
            Some((name, value)) => known.insert(name.into(), value.into()),
            None => return Ok(known),
        };
    }
}

/// The name and the queue's own value, from the broker's refusal.
fn differing_argument(refusal: &str) -> Option<(&str, &str)> {
    let quoted_after = |words: &str| refusal.rsplit_once(words)?.1.split('\'').nth(1);
    quoted_after("inequivalent arg ").zip(quoted_after(" but current is "))
}
