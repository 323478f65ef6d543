//! Ranges of keys, and how to compare those keys whose order on the server can be reproduced here.

use crate::{Cell, ColumnType, Key, PgClass, Schema};
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::fmt;

/// A range of keys in the server's order. The default is the whole table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    /// The lower bound, which is outside the range. `None` starts at the first row.
    pub after: Option<Key>,
    /// The upper bound, which is inside the range. `None` runs to the last row.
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

    /// Whether the key lies in the range. The answer is right only for a table that `has_exact_order`.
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
            let class = column.kind.as_postgres().map(|kind| kind.class);
            column.traits.logged_as.is_none()
                && (matches!(column.kind, Int { .. } | Binary(_) | VarBinary(_) | Date | DateTime(_) | Timestamp(_))
                    || matches!(class, Some(PgClass::Int(_) | PgClass::Uuid | PgClass::Bytea)))
        })
}

fn integer(key: &Key) -> Option<i128> {
    let mut cells = key.cells();
    let Cell::Number(digits) = cells.next()? else { return None };
    if cells.next().is_some() {
        return None;
    }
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
    use crate::fixtures::{key, schema};

    #[test]
    fn integers_compare_by_value() {
        let numbers: [i128; 8] = [i64::MIN.into(), -10, -9, -1, 0, 9, 10, u64::MAX.into()];
        let key = |number: i128| Key::from_iter([Cell::Number(number.to_string().as_bytes())]);
        for (a, b) in numbers.iter().flat_map(|a| numbers.iter().map(move |b| (*a, *b))) {
            assert_eq!(compare(&key(a), &key(b)), a.cmp(&b), "{a} and {b}");
        }
    }

    fn between(after: &str, through: &str) -> KeyRange {
        KeyRange { after: Some(key(after)), through: Some(key(through)) }
    }

    #[test]
    fn a_range_excludes_its_start_and_includes_its_end() {
        let inside = ["9", "10", "100", "101"].map(|number| between("9", "100").contains(&key(number)));
        assert_eq!(inside, [false, true, true, false]);
        assert!(KeyRange::default().contains(&key("-5")));
    }

    #[test]
    fn the_first_part_of_a_key_decides_before_the_second() {
        let range = between("1 'm", "2 'c");
        let inside = ["1 'm", "1 'ma", "2 'a", "2 'd", "10 'a"].map(|parts| range.contains(&key(parts)));
        assert_eq!(inside, [false, true, true, false, false]);
        assert_eq!(range.width(), None);
    }

    #[test]
    fn a_split_leaves_no_gap_and_no_overlap() {
        let mut rest = KeyRange::default();
        assert_eq!(rest.split_front(key("7")).to_string(), "(start .. 7]");
        assert_eq!(rest.to_string(), "(7 .. end]");
    }

    #[test]
    fn a_guessed_bound_lies_strictly_inside() {
        let range = between("-5", "5");
        assert_eq!(range.width(), Some(10));
        assert_eq!([0, 9, 10].map(|distance| range.key_at(distance)), [None, Some(key("4")), None]);
        let last = KeyRange { after: Some(key("18446744073709551614")), through: None };
        assert_eq!(last.key_at(2), None);
    }

    #[test]
    fn only_the_server_knows_the_order_of_text_prefixes_and_descending_keys() {
        assert!(has_exact_order(&schema(&["1 id bigint unsigned"])));
        assert!(!has_exact_order(&schema(&["1 id varchar(9) collate utf8mb4_bin"])));
        let mut prefixed = schema(&["1 id varbinary(9)"]);
        prefixed.key[0].prefix = Some(4);
        assert!(!has_exact_order(&prefixed));
        let mut descending = schema(&["1 id int"]);
        descending.traits.descending = vec![0];
        assert!(!has_exact_order(&descending));
    }
}
