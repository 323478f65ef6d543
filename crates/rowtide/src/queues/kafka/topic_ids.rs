//! Tells a topic from another that has been made under its name. librdkafka carries its offsets over to that.

use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString};
use std::time::Duration;

/// Half of each topic's random id, by its name. Brokers before 2.8 give zero.
pub type TopicIds = BTreeMap<String, u64>;

/// The first of the `known` topics that now has another id.
pub fn made_anew<'a>(known: &TopicIds, now: &'a TopicIds) -> Option<&'a String> {
    now.iter().find(|(name, id)| known.get(*name).is_some_and(|known| known != *id)).map(|(name, _)| name)
}

/// The ids of those topics that exist. The crate has no safe call for this.
#[allow(unsafe_code)]
pub fn fetch<C: ClientContext>(
    client: &Client<C>,
    topics: impl IntoIterator<Item = impl AsRef<str>>,
    patience: Duration,
) -> KafkaResult<TopicIds> {
    // The request is refused if it names a topic twice.
    let names: BTreeSet<_> = topics.into_iter().map(|topic| CString::new(topic.as_ref())).collect::<Result<_, _>>()?;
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
        let event = native::rd_kafka_queue_poll(queue, patience.as_millis() as i32);
        native::rd_kafka_queue_destroy(queue);
        event
    };
    if event.is_null() {
        return Err(KafkaError::MetadataFetch(Code::OperationTimedOut));
    }
    let mut ids = TopicIds::new();
    // SAFETY: the only event on that queue is the request's result. It owns all that is read here, and goes last.
    let code = unsafe {
        let (code, mut count) = (Code::from(native::rd_kafka_event_error(event)), 0);
        let result = native::rd_kafka_event_DescribeTopics_result(event);
        let descriptions = native::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        for topic in (0..count).map(|place| *descriptions.add(place)) {
            if native::rd_kafka_TopicDescription_error(topic).is_null() {
                let name = CStr::from_ptr(native::rd_kafka_TopicDescription_name(topic));
                let id =
                    native::rd_kafka_Uuid_least_significant_bits(native::rd_kafka_TopicDescription_topic_id(topic));
                ids.insert(name.to_string_lossy().into_owned(), id.cast_unsigned());
            }
        }
        native::rd_kafka_event_destroy(event);
        code
    };
    if code == Code::NoError { Ok(ids) } else { Err(KafkaError::MetadataFetch(code)) }
}
