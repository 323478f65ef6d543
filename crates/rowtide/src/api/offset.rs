//! How far a source has been read, in a form that the pipeline can save without knowing the source.

use super::errors::foreign_state;
use rowtide_core::capture::Progress;
use rowtide_core::{Error, Receipts, Result};
use serde::de::{DeserializeOwned, Error as _, MapAccess, Visitor};
use serde::ser::{Error as _, SerializeMap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use std::fmt;
use std::time::Instant;

/// A source's own record of where it is.
///
/// Its JSON is stored, so field names never change, and a new field needs `#[serde(default)]`. With a capture's
/// progress beside it, it must be an object, and have no field named `capture`.
pub trait Position: Serialize + DeserializeOwned {
    /// The name under which it is stored. No two sources share one.
    const KIND: &'static str;

    /// How `rowtide status` shows it. `None` if there is nothing to show.
    fn describe(&self) -> Option<String>;

    /// Whether it differs from `earlier` only by log that would be harmless to read again.
    /// Such checkpoints are saved less often.
    fn only_moves_on_from(&self, _earlier: &Self) -> bool {
        false
    }
}

/// The source's part of the state. It is stored as `{KIND: position}`, with the progress among the position's fields.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceOffset {
    kind: String,
    /// The source's own JSON.
    position: String,
    /// The tables and snapshots at that position, for a source that runs the capture loop.
    pub progress: Option<Progress>,
}

impl SourceOffset {
    /// The source's own part. Fails if another kind of source has saved it.
    pub fn position<P: Position>(&self) -> Result<P> {
        if self.kind != P::KIND {
            return Err(foreign_state());
        }
        serde_json::from_str(&self.position).map_err(|error| {
            Error::setup(format!("the state's offset is damaged: {error}"))
                .fix("restore it from a backup, however old")
                .fix("delete it, and rowtide copies the tables again")
        })
    }

    /// Shows the position, if it is a `P`.
    pub fn describe<P: Position>(&self) -> Option<String> {
        self.position::<P>().ok()?.describe()
    }

    fn only_moves_on_from<P: Position>(&self, earlier: &Self) -> bool {
        self.progress == earlier.progress
            && matches!((self.position::<P>(), earlier.position()), (Ok(new), Ok(old)) if new.only_moves_on_from(&old))
    }
}

const PROGRESS_FIELD: &str = "capture";

/// The fields of a JSON object, in their order, each still as text.
struct Fields(Vec<(String, Box<RawValue>)>);

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, json)| (name, json)))
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

impl SourceOffset {
    fn to_stored(&self) -> serde_json::Result<Box<RawValue>> {
        let Some(progress) = &self.progress else { return RawValue::from_string(self.position.clone()) };
        let mut fields: Fields = serde_json::from_str(&self.position)?;
        fields.0.push((PROGRESS_FIELD.into(), to_raw_value(progress)?));
        to_raw_value(&fields)
    }

    fn from_stored(kind: String, json: &str) -> serde_json::Result<Self> {
        if !json.starts_with('{') {
            return Ok(Self { kind, position: json.into(), progress: None });
        }
        let mut fields: Fields = serde_json::from_str(json)?;
        let progress = fields.0.extract_if(.., |(name, _)| name == PROGRESS_FIELD).next();
        let progress = progress.map(|(_, json)| serde_json::from_str(json.get())).transpose()?;
        Ok(Self { kind, position: serde_json::to_string(&fields)?, progress })
    }
}

impl Serialize for SourceOffset {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry(&self.kind, &self.to_stored().map_err(S::Error::custom)?)?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for SourceOffset {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Fields(mut kinds) = Fields::deserialize(deserializer)?;
        let (kind, json) = kinds.pop().ok_or_else(|| D::Error::custom("the offset names no source"))?;
        Self::from_stored(kind, json.get()).map_err(D::Error::custom)
    }
}

/// Up to what commit time all changes lie before a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    /// This source can never tell.
    Untracked,
    /// It cannot tell yet, as during the first snapshot.
    Pending,
    /// All that was committed by then, in milliseconds since 1970.
    Through(u64),
}

/// The messages that one consumer has applied, on their way to the record that its group keeps in the target.
#[derive(Clone, Debug)]
pub struct GroupReceipts {
    /// The name of that record.
    pub group: String,
    /// What is to be added to it.
    pub receipts: Receipts,
}

/// An offset on its way to the state, with what else the pipeline should know once it is saved.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// What is saved.
    pub offset: SourceOffset,
    /// The position, for people.
    pub description: Option<String>,
    /// For a source that acknowledges: a rising number, by which it learns that this checkpoint is saved.
    pub number: Option<u64>,
    /// How complete the target is once this is saved.
    pub completeness: Completeness,
    /// For a consumer: the sources that `completeness` is about.
    pub sources: Option<String>,
    /// By our own clock, a moment by which all commits lie before it, apart from those to tables that are set aside.
    pub caught_up: Option<Instant>,
    /// For a consumer of numbered messages: those that lie before it.
    pub receipts: Option<GroupReceipts>,
    only_moves_on: fn(&SourceOffset, &SourceOffset) -> bool,
}

impl Checkpoint {
    /// A checkpoint at this position, with no number and no completeness.
    pub fn new<P: Position>(position: &P, progress: Option<Progress>) -> Self {
        let json = serde_json::to_string(position).expect("all keys are strings");
        Self {
            offset: SourceOffset { kind: P::KIND.into(), position: json, progress },
            description: position.describe(),
            number: None,
            completeness: Completeness::Untracked,
            sources: None,
            caught_up: None,
            receipts: None,
            only_moves_on: SourceOffset::only_moves_on_from::<P>,
        }
    }

    /// The same checkpoint, for a source that acknowledges.
    pub fn numbered(self, number: u64) -> Self {
        Self { number: Some(number), ..self }
    }

    /// Whether it differs from `earlier` only by log that would be harmless to read again.
    pub fn only_moves_on_from(&self, earlier: &SourceOffset) -> bool {
        (self.only_moves_on)(&self.offset, earlier)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rowtide_core::Version;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Page {
        number: u32,
        book: String,
    }

    impl Position for Page {
        const KIND: &'static str = "page";

        fn describe(&self) -> Option<String> {
            Some(format!("page {}", self.number))
        }

        fn only_moves_on_from(&self, earlier: &Self) -> bool {
            self.book == earlier.book
        }
    }

    fn at(number: u32, book: &str, sent: u64) -> Checkpoint {
        Checkpoint::new(
            &Page { number, book: book.into() },
            Some(Progress { sent: Version(sent), ..Progress::default() }),
        )
    }

    #[test]
    fn the_progress_is_stored_behind_the_sources_own_fields() {
        let stored = r#"{"page":{"number":7,"book":"a","capture":{"sent":3,"tables":[]}}}"#;
        assert_eq!(serde_json::to_string(&at(7, "a", 3).offset).unwrap(), stored);
        assert_eq!(serde_json::from_str::<SourceOffset>(stored).unwrap(), at(7, "a", 3).offset);
    }

    #[test]
    fn another_sources_offset_is_refused_and_not_described() {
        let offset: SourceOffset = serde_json::from_str(r#"{"queue":12}"#).unwrap();
        assert!(offset.position::<Page>().unwrap_err().cause.contains("another kind of source"));
        assert_eq!(offset.describe::<Page>(), None);
    }

    #[test]
    fn a_checkpoint_with_news_in_its_progress_does_more_than_move_on() {
        let earlier = at(7, "a", 3).offset;
        assert!(at(8, "a", 3).only_moves_on_from(&earlier));
        assert!(!at(8, "a", 4).only_moves_on_from(&earlier));
        assert!(!at(8, "b", 3).only_moves_on_from(&earlier));
    }
}
