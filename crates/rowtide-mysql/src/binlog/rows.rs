//! Parses the events that hold row images, and splits an image into its columns' raw values.

use super::compressed;
use super::event::{Event, kind};
use super::storage::Storage;
use super::table_map::{TableMap, bit};
use crate::cursor::{Cursor, Malformed, Parsed};
use std::borrow::Cow;

/// What happened to all rows of one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowsKind {
    /// Each row has only an after image.
    Insert,
    /// Each row has a before image, and then an after image.
    Update,
    /// Each row has only a before image.
    Delete,
}

/// Changes of one kind to rows of one table. Its images stay raw until a [`RowDecoder`](super::RowDecoder) reads them.
#[derive(Debug)]
pub struct RowsEvent<'a> {
    /// Which images each row has.
    pub kind: RowsKind,
    /// The offset at which the event begins, as [`Event::start`] gives it.
    pub start: Option<u64>,
    /// The id of the connection that began the transaction, if the log has a BEGIN that names it.
    pub thread: Option<u32>,
    pub(super) table_id: u64,
    flags: u64,
    columns: usize,
    /// Which columns the before and the after images hold.
    present: [Present<'a>; 2],
    /// After images may hold a JSON column's difference in place of its value.
    json_differences: bool,
    images: Cow<'a, [u8]>,
}

#[derive(Clone, Copy, Debug)]
struct Present<'a> {
    bitmap: &'a [u8],
    count: usize,
}

/// What an image says of one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Logged<'a> {
    Value(&'a [u8]),
    Null,
    Absent,
}

impl<'a> RowsEvent<'a> {
    /// Parses a row event, and inflates its images if they are compressed. `None` if the event is of another kind.
    pub fn parse(event: &Event<'a>) -> Option<Parsed<Self>> {
        use kind::*;
        let (first, has_extra, is_compressed) = match event.kind {
            WRITE_ROWS_V1..=DELETE_ROWS_V1 => (WRITE_ROWS_V1, false, false),
            WRITE_ROWS..=DELETE_ROWS => (WRITE_ROWS, true, false),
            PARTIAL_UPDATE_ROWS => (PARTIAL_UPDATE_ROWS - 1, true, false),
            WRITE_ROWS_COMPRESSED_V1..=DELETE_ROWS_COMPRESSED_V1 => (WRITE_ROWS_COMPRESSED_V1, false, true),
            WRITE_ROWS_COMPRESSED..=DELETE_ROWS_COMPRESSED => (WRITE_ROWS_COMPRESSED, true, true),
            _ => return None,
        };
        let kind = [RowsKind::Insert, RowsKind::Update, RowsKind::Delete][usize::from(event.kind - first)];
        Some(Self::parse_body(event, kind, has_extra, is_compressed))
    }

    fn parse_body(event: &Event<'a>, kind: RowsKind, has_extra: bool, is_compressed: bool) -> Parsed<Self> {
        let mut body = Cursor(event.body);
        let table_id = body.le(6)?;
        let flags = body.le(2)?;
        if has_extra {
            let length = body.le(2)? as usize;
            body.take(length.checked_sub(2).ok_or(Malformed)?)?;
        }
        let columns = body.packed()? as usize;
        let mut present = || {
            let bitmap = body.take(columns.div_ceil(8))?;
            Ok(Present { bitmap, count: (0..columns).filter(|column| bit(bitmap, *column)).count() })
        };
        let first = present()?;
        let present = [first, if kind == RowsKind::Update { present()? } else { first }];
        let mut images = Cow::Borrowed(body.0);
        if is_compressed {
            images = Cow::Owned(Vec::new());
            compressed::inflate(body.0, images.to_mut())?;
        }
        let json_differences = event.kind == kind::PARTIAL_UPDATE_ROWS;
        Ok(Self {
            kind,
            start: event.start(),
            thread: None,
            table_id,
            flags,
            columns,
            present,
            json_differences,
            images,
        })
    }

    /// Whether it has as many columns as `map`. Check this first: decoding an event that does not fit may panic.
    pub fn fits(&self, map: &TableMap) -> bool {
        self.columns == map.columns.len()
    }

    /// Whether its images hold every value. They do not with `binlog_row_image=MINIMAL` or `NOBLOB`, or partial JSON.
    pub fn has_whole_images(&self) -> bool {
        !self.json_differences && self.present.iter().all(|present| present.count == self.columns)
    }

    /// Whether the session had `foreign_key_checks` on. If it did not, nothing cascaded.
    pub fn checks_foreign_keys(&self) -> bool {
        self.flags & 2 == 0
    }

    /// Whether the before or the after images have no column at all.
    pub(super) fn has_empty_images(&self) -> bool {
        self.present.iter().any(|present| present.count == 0)
    }

    pub(super) fn images(&self) -> Cursor<'_> {
        Cursor(&self.images)
    }

    /// Takes one image off `data`, and shows each of its columns to `visit`.
    #[inline]
    pub(super) fn walk<'b>(
        &self,
        data: &mut Cursor<'b>,
        after: bool,
        storages: &[Storage],
        mut visit: impl FnMut(usize, Logged<'b>) -> Parsed<()>,
    ) -> Parsed<()> {
        let is_json = |storage: &Storage| matches!(storage, Storage::Json(_));
        let mut differences = None;
        if after && self.json_differences && data.packed()? & 1 == 1 {
            differences = Some(data.take(storages.iter().filter(|storage| is_json(storage)).count().div_ceil(8))?);
        }
        let present = self.present[usize::from(after)];
        let nulls = data.take(present.count.div_ceil(8))?;
        let mut held = 0;
        let mut json_columns = 0;
        for (column, storage) in storages.iter().enumerate() {
            let is_difference = differences.is_some_and(|bitmap| is_json(storage) && bit(bitmap, json_columns));
            json_columns += usize::from(is_json(storage));
            if !bit(present.bitmap, column) {
                visit(column, Logged::Absent)?;
                continue;
            }
            held += 1;
            let logged = if bit(nulls, held - 1) { Logged::Null } else { Logged::Value(storage.take(data)?) };
            visit(column, if is_difference && logged != Logged::Null { Logged::Absent } else { logged })?;
        }
        Ok(())
    }

    /// Whether this update may have changed any of the columns at these indexes, in any row. In doubt it says yes.
    pub fn may_change(&self, map: &TableMap, columns: &[usize]) -> bool {
        let storages: Vec<_> = map.columns.iter().map(|column| column.storage).collect();
        if self.has_empty_images() || storages.iter().any(|storage| storage.is_old_temporal()) {
            return true;
        }
        let mut data = self.images();
        let mut before = vec![Logged::Absent; storages.len()];
        let mut changed = false;
        while !data.is_empty() && !changed {
            let walked = self.walk(&mut data, false, &storages, |column, logged| {
                before[column] = logged;
                Ok(())
            });
            let walked = walked.and_then(|()| {
                self.walk(&mut data, true, &storages, |column, logged| {
                    changed |= logged != Logged::Absent && logged != before[column] && columns.contains(&column);
                    Ok(())
                })
            });
            changed |= walked.is_err();
        }
        changed
    }
}
