//! Tells a message that is lost from one that is late, by the numbers that the whole group has applied.

use super::{Outstanding, Tag};
use crate::api::GroupReceipts;
use crate::api::errors::missed_messages;
use rowtide_core::{Receipts, Result, Sequence};
use std::time::{Duration, Instant};

/// A message that nobody can have is overdue after this long, and then ends a run with `--once`.
const SHORT_GRACE: Duration = Duration::from_secs(2);
/// Another consumer may hold a message for this long. And within it, a capture may make up for a loss by a snapshot.
const LONG_GRACE: Duration = Duration::from_secs(30);
/// While there is a gap, the target is asked this often whether another consumer has closed it.
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

const LOST: &str = "the queue has lost messages, which a limit, an expiry or a purge may have dropped";

/// The oldest gap that is still open.
struct Gap {
    /// Its stream and its first number.
    place: (String, u64),
    since: Instant,
    /// When the queue first ran empty behind it.
    overdue_since: Option<Instant>,
    /// Since when no consumer can have had the message.
    nowhere_since: Option<Instant>,
    is_reported: bool,
}

pub(super) struct GapWatch {
    /// The name of the group's record in the target.
    group: String,
    /// Ours, and those of the others as far as the target has told.
    receipts: Receipts,
    accepts_gaps: bool,
    gap: Option<Gap>,
    /// The sweeps that we hold back.
    held: Vec<(Tag, Sequence)>,
    last_sent: Option<Instant>,
    /// When the checkpoint was sent whose answer we have.
    known_as_of: Option<Instant>,
    /// Whether there is something that the target has not been told.
    has_news: bool,
}

impl GapWatch {
    pub fn new(group: String, accepts_gaps: bool) -> Self {
        Self {
            group,
            receipts: Receipts::default(),
            accepts_gaps,
            gap: None,
            held: Vec::new(),
            last_sent: None,
            known_as_of: None,
            has_news: true,
        }
    }

    /// Notes a message that lies before the next checkpoint.
    pub fn add(&mut self, message: &[u8]) {
        Sequence::of(message).into_iter().for_each(|sequence| self.receipts.add(sequence));
    }

    /// Notes a message that goes back to the broker, which may drop it for that.
    pub fn expect(&mut self, message: &[u8]) {
        Sequence::of(message).into_iter().for_each(|sequence| self.receipts.expect(sequence));
        self.has_news = true;
    }

    /// Whether the group has applied all messages up to these numbers, as far as is known here.
    pub fn has_applied(&self, sequence: Sequence) -> bool {
        self.receipts.reach(sequence)
    }

    /// Notes numbers that were published, and that the queue no longer holds.
    pub fn expect_numbers(&mut self, sequence: Sequence) {
        let before = self.receipts.clone();
        self.receipts.expect(sequence);
        self.has_news |= self.receipts != before;
    }

    /// Notes a message that is held back. It counts only once it is released.
    pub fn hold(&mut self, tag: Tag, message: &[u8]) {
        self.expect(message);
        self.held.extend(Sequence::of(message).map(|sequence| (tag, sequence)));
    }

    /// Ends a hold. Unless the message is applied, it goes back to the broker.
    pub fn release(&mut self, tag: Tag, is_applied: bool) {
        let released = self.held.extract_if(.., |(held, _)| *held == tag);
        released.filter(|_| is_applied).for_each(|(_, sequence)| self.receipts.add(sequence));
    }

    /// Says that every checkpoint has been answered, and that the answers are taken in.
    pub fn note_answered(&mut self) {
        self.known_as_of = self.last_sent;
    }

    /// Whether the target has yet to be told something.
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// Has the target asked soon what the other consumers have applied.
    pub fn refresh(&mut self) {
        self.has_news |= self.last_sent.is_some_and(|last| last.elapsed() >= REFRESH_INTERVAL);
    }

    /// Whether a checkpoint is wanted even if no message has come.
    pub fn wants_checkpoint(&self) -> bool {
        self.has_news || (self.gap.is_some() && self.last_sent.is_some_and(|last| last.elapsed() >= REFRESH_INTERVAL))
    }

    /// What the next checkpoint takes to the target.
    pub fn for_checkpoint(&mut self) -> GroupReceipts {
        self.has_news = false;
        self.last_sent = Some(Instant::now());
        GroupReceipts { group: self.group.clone(), receipts: self.receipts.clone() }
    }

    /// Takes in the target's answer to a checkpoint.
    pub fn learn(&mut self, all: &Receipts) {
        self.receipts.merge(all);
        let gaps = self.receipts.gaps();
        if self.gap.as_ref().is_none_or(|gap| !gaps.contains(&gap.place)) {
            let open = |place| Gap {
                place,
                since: Instant::now(),
                overdue_since: None,
                nowhere_since: None,
                is_reported: false,
            };
            self.gap = gaps.into_iter().next().map(open);
        }
    }

    /// Whether a message is missing, if only for now.
    pub fn has_gap(&self) -> bool {
        self.gap.is_some()
    }

    /// Since when a message has been missing, if that is too long to be chance.
    pub fn incomplete_since(&self) -> Option<Instant> {
        self.gap.as_ref().filter(|gap| gap.is_reported).map(|gap| gap.since)
    }

    /// Fails once a message is lost for certain. `is_idle` says that we have applied all that we have got.
    pub fn review(&mut self, outstanding: Outstanding, is_idle: bool, once: bool) -> Result<()> {
        let Some(gap) = self.gap.as_mut().filter(|_| self.held.is_empty()) else { return Ok(()) };
        let is_nowhere = is_idle && outstanding == Outstanding::Nowhere;
        gap.nowhere_since = is_nowhere.then(|| gap.nowhere_since.unwrap_or_else(Instant::now));
        if outstanding == Outstanding::InQueue && gap.overdue_since.is_none() {
            return Ok(());
        }
        let overdue = gap.overdue_since.get_or_insert_with(Instant::now).elapsed();
        if self.accepts_gaps {
            if is_nowhere || overdue > SHORT_GRACE {
                log::warn!("{LOST}; going on without them");
                self.receipts.close_gaps();
                self.has_news = true;
                self.gap = None;
            }
            return Ok(());
        }
        // Another consumer may just have applied it, and the target knows that before the broker does.
        let is_lost = gap.nowhere_since.is_some_and(|since| self.known_as_of > Some(since + SHORT_GRACE));
        let is_late = overdue > LONG_GRACE;
        let doubt = if is_lost { "" } else { "unless another consumer is stuck, " };
        let error = || missed_messages(format!("{doubt}{LOST}"));
        if (is_lost && (once || is_late)) || (once && is_late && is_idle && outstanding == Outstanding::WithOthers) {
            return Err(error());
        }
        if (is_lost || is_late) && !std::mem::replace(&mut gap.is_reported, true) {
            log::warn!("{}", error());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(number: u64) -> Vec<u8> {
        let mut stamped = Vec::new();
        Sequence { stream: 1, first: number, last: number }.stamp(b"{}", &mut stamped);
        stamped
    }

    #[test]
    fn a_held_message_counts_only_once_it_is_applied() {
        let mut watch = GapWatch::new("group".into(), false);
        let tag = Tag { lane: 0, id: 7 };
        watch.hold(tag, &message(1));
        watch.add(&message(2));
        watch.release(tag, false);
        assert_eq!(watch.for_checkpoint().receipts.gaps(), [("1".to_owned(), 1)]);
        watch.hold(tag, &message(1));
        watch.release(tag, true);
        assert_eq!(watch.for_checkpoint().receipts.gaps(), []);
    }

    #[test]
    fn a_message_is_lost_only_by_an_answer_from_after_it_was_nowhere() {
        let mut watch = GapWatch::new("group".into(), false);
        watch.add(&message(2));
        watch.learn(&Receipts::default());
        watch.gap.as_mut().unwrap().overdue_since = Instant::now().checked_sub(LONG_GRACE * 2);
        watch.known_as_of = Some(Instant::now());
        assert!(watch.review(Outstanding::Nowhere, true, false).is_ok());
        watch.known_as_of = Some(Instant::now() + SHORT_GRACE * 2);
        assert!(watch.review(Outstanding::WithOthers, true, false).is_ok());
        assert_eq!(watch.review(Outstanding::Nowhere, true, true).unwrap_err().cause, LOST);
    }
}
