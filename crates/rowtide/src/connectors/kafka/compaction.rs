//! Lets a deleted row's key leave a compacted topic, without any consumer missing the delete.
//!
//! There, a delete is followed by a tombstone. Compaction may then drop the delete at once, so the tombstone carries it
//! in a header. The tombstone itself goes after the topic's `delete.retention.ms`.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

/// The header in which a tombstone has its delete.
pub(super) const DELETE_HEADER: &str = "rowtide-delete";

/// How far one partition has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// The offset that comes next, unless compaction has dropped it.
    pub next: i64,
    /// No delete that this group still needs was published before this time. Zero if that is unknown.
    pub since_ms: u64,
}

/// What a consumer remembers of the last message of a partition.
#[derive(Default)]
pub(super) struct Trail {
    pub place: Place,
    key: Vec<u8>,
}

impl Trail {
    /// Whether this tombstone comes right behind its own delete.
    pub fn is_repeated_by(&self, tombstone: &BorrowedMessage<'_>) -> bool {
        tombstone.offset() == self.place.next && tombstone.key() == Some(&self.key)
    }

    pub fn pass(&mut self, message: &BorrowedMessage<'_>) {
        let time_ms = message.timestamp().to_millis().unwrap_or(0).max(0).cast_unsigned();
        self.place = Place { next: message.offset() + 1, since_ms: self.place.since_ms.max(time_ms) };
        message.key().unwrap_or_default().clone_into(&mut self.key);
    }
}
