//! Ranges of keys, and the order of those keys whose order we can reproduce.

use crate::{Cell, ColumnType, Key, Schema};
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::fmt;

/// The keys above `after`, up to and including `through`, in the server's order. `None` is an open end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub after: Option<Key>,
    pub through: Option<Key>,
}

impl KeyRange {
    /// Cuts the range after `key`, and returns the front part.
    pub(super) fn split_front(&mut self, key: Key) -> KeyRange {
        KeyRange { after: self.after.replace(key.clone()), through: Some(key) }
    }

    /// How many keys it has room for. `None` unless both ends are single integers.
    pub(super) fn width(&self) -> Option<i128> {
        Some(integer(self.through.as_ref()?)? - integer(self.after.as_ref()?)?)
    }

    /// The key that lies `distance` past its start, if that is an integer inside it.
    pub(super) fn key_at(&self, distance: i128) -> Option<Key> {
        let number = integer(self.after.as_ref()?)? + distance;
        let end = self.through.as_ref().map_or(Some(u64::MAX.into()), integer)?;
        (distance > 0 && number < end)
            .then(|| Key::from_iter([Cell::Number(itoa::Buffer::new().format(number).as_bytes())]))
    }

    /// Only meaningful if `has_exact_order`.
    pub(super) fn contains(&self, key: &Key) -> bool {
        self.after.as_ref().is_none_or(|after| compare(key, after).is_gt())
            && self.through.as_ref().is_none_or(|through| compare(key, through).is_le())
    }
}

impl fmt::Display for KeyRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |key: &Option<Key>, open: &str| key.as_ref().map_or(open.to_owned(), |key| format!("{key:?}"));
        write!(f, "({} .. {}]", show(&self.after, "start"), show(&self.through, "end"))
    }
}

/// Whether `KeyRange::contains` agrees with the server for this table. Collated text never does.
pub(super) fn has_exact_order(schema: &Schema) -> bool {
    use ColumnType::*;
    schema.traits.descending.is_empty()
        && schema.key.iter().all(|part| part.prefix.is_none())
        && schema.key_columns().all(|column| {
            column.traits.logged_as.is_none()
                && matches!(column.kind, Int { .. } | Binary(_) | VarBinary(_) | Date | DateTime(_) | Timestamp(_))
        })
}

fn integer(key: &Key) -> Option<i128> {
    let mut cells = key.cells();
    let (Some(Cell::Number(digits)), None) = (cells.next(), cells.next()) else { return None };
    str::from_utf8(digits).ok()?.parse().ok()
}

fn compare(a: &Key, b: &Key) -> Ordering {
    let parts = a.cells().zip(b.cells()).map(|cells| match cells {
        (Cell::Number([b'-', a @ ..]), Cell::Number([b'-', b @ ..])) => (b.len(), b).cmp(&(a.len(), a)),
        (Cell::Number([b'-', ..]), _) => Ordering::Less,
        (_, Cell::Number([b'-', ..])) => Ordering::Greater,
        (Cell::Number(a), Cell::Number(b)) => (a.len(), a).cmp(&(b.len(), b)),
        (a, b) => a.identity().cmp(b.identity()),
    });
    parts.fold(Ordering::Equal, Ordering::then)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_compare_by_value() {
        let numbers: [i128; 8] = [i64::MIN.into(), -10, -9, -1, 0, 9, 10, u64::MAX.into()];
        let key = |number: i128| Key::from_iter([Cell::Number(number.to_string().as_bytes())]);
        for (a, b) in numbers.iter().flat_map(|a| numbers.iter().map(move |b| (*a, *b))) {
            assert_eq!(compare(&key(a), &key(b)), a.cmp(&b), "{a} and {b}");
        }
    }
}
