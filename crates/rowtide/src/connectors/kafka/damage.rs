//! Finds a stored batch that fails its checksum. librdkafka says neither where that is nor where it ends, and fetches it
//! again for ever.

use super::KafkaUrl;
use super::client::{ClientErrors, TIMEOUT, client};
use super::group::Partition;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use rowtide_core::Result;

pub(super) fn is_damage(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::BadMessage | Code::BadCompression))
}

/// The offset past the damaged batch that has this one. `None` if the partition can be read there.
pub(super) fn end_of_damage(url: &KafkaUrl, partition: &Partition, offset: i64) -> Result<Option<i64>> {
    let safety = [("group.id", "rowtide"), ("enable.auto.commit", "false"), ("enable.partition.eof", "true")];
    let tuning = [("check.crcs", "true"), ("fetch.wait.max.ms", "10"), ("fetch.error.backoff.ms", "1")];
    let reader: BaseConsumer<ClientErrors> = client(url, &tuning, &safety, ClientErrors::default())?;
    search(&reader, partition, offset).map_err(|error| reader.context().explain(error))
}

fn search(
    reader: &BaseConsumer<ClientErrors>,
    (topic, partition): &Partition,
    offset: i64,
) -> KafkaResult<Option<i64>> {
    let (_, high) = reader.fetch_watermarks(topic, *partition, TIMEOUT)?;
    let is_damaged = |offset: i64| {
        let mut place = TopicPartitionList::new();
        place.add_partition_offset(topic, *partition, Offset::Offset(offset))?;
        reader.assign(&place)?;
        let polled = reader.poll(TIMEOUT).ok_or(KafkaError::MessageConsumption(Code::OperationTimedOut))?;
        KafkaResult::Ok(polled.is_err_and(|error| is_damage(&error)))
    };
    if offset >= high || !is_damaged(offset)? {
        return Ok(None);
    }
    // The steps double while they stay in the batch, and then halve.
    let mut last = offset;
    let mut step = 1;
    let mut grows = true;
    while step > 0 {
        let is_inside = last + step < high && is_damaged(last + step)?;
        last += if is_inside { step } else { 0 };
        grows &= is_inside;
        step = if grows { step * 2 } else { step / 2 };
    }
    Ok(Some(last + 1))
}
