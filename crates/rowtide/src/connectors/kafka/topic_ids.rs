//! Tells a topic from another that has been made under its name. librdkafka carries its offsets over to that.

use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString};
use std::time::{Duration, Instant};

/// Half of each topic's random id, by its name.
pub type TopicIds = BTreeMap<String, u64>;

/// Stands for an id that could not be read. Brokers before 2.8 give it for every topic.
pub const UNKNOWN: u64 = 0;
/// The timeout for a check that can be made up for later.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(1);
/// One broker may hear of a new topic later than another.
const PROPAGATION_TIME: Duration = Duration::from_secs(3);

/// Whether two ids are sure to be those of different topics.
pub fn differ(then: u64, now: u64) -> bool {
    then != now && then != UNKNOWN && now != UNKNOWN
}

/// The first of the `known` topics that is gone, or has another id.
pub fn first_lost<'a>(known: &'a TopicIds, now: &TopicIds) -> Option<&'a String> {
    known.iter().find(|(name, then)| now.get(*name).is_none_or(|now| differ(**then, *now))).map(|(name, _)| name)
}

/// The ids of those topics that exist.
pub fn fetch<C: ClientContext>(
    client: &Client<C>,
    topics: impl IntoIterator<Item = impl AsRef<str>>,
    timeout: Duration,
) -> KafkaResult<TopicIds> {
    let names: BTreeSet<_> = topics.into_iter().map(|topic| CString::new(topic.as_ref())).collect::<Result<_, _>>()?;
    let started = Instant::now();
    loop {
        match describe(client, &names, timeout)? {
            ids if ids.len() < names.len() && started.elapsed() < PROPAGATION_TIME => {
                std::thread::sleep(super::client::LEADER_POLL)
            }
            ids => return Ok(ids),
        }
    }
}

/// One `DescribeTopics` request. The `rdkafka` crate has no safe call for it.
#[allow(unsafe_code)]
fn describe<C: ClientContext>(
    client: &Client<C>,
    names: &BTreeSet<CString>,
    timeout: Duration,
) -> KafkaResult<TopicIds> {
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    if pointers.is_empty() {
        return Ok(TopicIds::new());
    }
    // SAFETY: the collection copies the names, and the request copies the collection and keeps the queue alive.
    let event = unsafe {
        let queue = native::rd_kafka_queue_new(client.native_ptr());
        let collection = native::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        native::rd_kafka_DescribeTopics(client.native_ptr(), collection, std::ptr::null(), queue);
        native::rd_kafka_TopicCollection_destroy(collection);
        let event = native::rd_kafka_queue_poll(queue, timeout.as_millis() as i32);
        native::rd_kafka_queue_destroy(queue);
        event
    };
    if event.is_null() {
        return Err(KafkaError::MetadataFetch(Code::OperationTimedOut));
    }
    let mut ids = TopicIds::new();
    // SAFETY: the only event on that queue is the request's result. It owns all that is read here, and goes last.
    let code = unsafe {
        let mut code = Code::from(native::rd_kafka_event_error(event));
        let mut count = 0;
        let result = native::rd_kafka_event_DescribeTopics_result(event);
        let descriptions = native::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        for topic in (0..count).map(|place| *descriptions.add(place)) {
            let error = native::rd_kafka_TopicDescription_error(topic);
            let id = if error.is_null() {
                native::rd_kafka_Uuid_least_significant_bits(native::rd_kafka_TopicDescription_topic_id(topic))
                    .cast_unsigned()
            } else if Code::from(native::rd_kafka_error_code(error)) == Code::UnknownTopicOrPartition {
                continue;
            } else if Code::from(native::rd_kafka_error_code(error)) == Code::TopicAuthorizationFailed {
                code = Code::TopicAuthorizationFailed;
                continue;
            } else {
                UNKNOWN
            };
            ids.insert(
                CStr::from_ptr(native::rd_kafka_TopicDescription_name(topic)).to_string_lossy().into_owned(),
                id,
            );
        }
        native::rd_kafka_event_destroy(event);
        code
    };
    if code == Code::NoError { Ok(ids) } else { Err(KafkaError::MetadataFetch(code)) }
}
