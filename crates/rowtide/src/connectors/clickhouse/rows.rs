//! Writes rows and tombstones.

use super::layout::{DELETED, EXACT_KEY, Placed, VERSION, placed};
use super::text::{NULL, write_escaped};
use super::types::Type;
use super::{ClickHouse, Metadata};
use crate::util::text::join;
use rowtide_core::guard::Entry;
use rowtide_core::{Cell, Result, Row};
use std::collections::BTreeSet;

/// Appends a part of a key. False if that alone cannot tell the key from all others.
pub(super) fn write_key_part(out: &mut Vec<u8>, kind: Type, cell: Cell<'_>) -> bool {
    if !kind.write(out, cell) {
        out.extend_from_slice(kind.stand_in());
        return false;
    }
    !matches!(cell, Cell::Inexact { .. })
}

/// Appends a line for each entry, with the companions of the columns at `with_text`. Returns the other places that need
/// theirs.
fn write_lines(
    out: &mut Vec<u8>,
    metadata: &Metadata,
    columns: &[Placed<'_>],
    with_text: &BTreeSet<usize>,
    entries: &[Entry<'_>],
) -> BTreeSet<usize> {
    let mut lacking = BTreeSet::new();
    let mut texts = vec![None; columns.len()];
    let tombstones = entries.iter().filter(|entry| entry.row.is_none());
    let tombstones = Vec::from_iter(tombstones.map(|entry| metadata.current.schema.row_of_key(&entry.key)));
    let mut tombstones = tombstones.iter().map(Vec::as_slice);
    for Entry { key, version, row, .. } in entries {
        let mut is_exact = true;
        let cells = Row(row.as_deref().or_else(|| tombstones.next()).unwrap_or_default());
        for (place, (Placed { kind, is_key, .. }, cell)) in columns.iter().zip(cells).enumerate() {
            let is_held = match cell {
                _ if *is_key => {
                    let is_told = write_key_part(out, *kind, cell);
                    is_exact &= is_told;
                    is_told || matches!(cell, Cell::Inexact { .. })
                }
                Cell::Null | Cell::Absent => {
                    out.extend_from_slice(NULL);
                    true
                }
                _ => kind.write(out, cell),
            };
            if !is_held {
                out.extend_from_slice(if *is_key { b"" } else { NULL });
                texts[place] = Some(cell.identity());
                lacking.extend(Some(place).filter(|place| row.is_some() && !with_text.contains(place)));
            }
            out.push(b'\t');
        }
        for place in with_text {
            match texts[*place].take() {
                Some(text) => write_escaped(out, text),
                None => out.extend_from_slice(NULL),
            }
            out.push(b'\t');
        }
        write_escaped(out, if is_exact { b"" } else { &key.0 });
        out.push(b'\t');
        out.extend_from_slice(itoa::Buffer::new().format(version.0).as_bytes());
        out.extend_from_slice(if row.is_some() { b"\t0\n" } else { b"\t1\n" });
    }
    lacking
}

impl ClickHouse {
    pub fn insert(&mut self, metadata: &Metadata, entries: &[Entry<'_>]) -> Result<()> {
        let table = &metadata.current.physical.table;
        let columns = placed(&metadata.current);
        let mut with_text = BTreeSet::from_iter((0..columns.len()).filter(|place| columns[*place].hidden.fills_text));
        let mut body =
            Vec::with_capacity(entries.iter().filter_map(|entry| entry.row.as_deref()).map(<[u8]>::len).sum());
        loop {
            let names = columns.iter().map(|placed| placed.hidden.name.clone());
            let names = join(names.chain(with_text.iter().map(|place| columns[*place].hidden.companion())), ", ");
            let into = self.client.table(table);
            body.clear();
            body.extend(
                format!("INSERT INTO {into} ({names}, {EXACT_KEY}, {VERSION}, {DELETED}) FORMAT TSV\n").bytes(),
            );
            let lacking = write_lines(&mut body, metadata, &columns, &with_text, entries);
            if lacking.is_empty() {
                break;
            }
            self.show_as_text(metadata, lacking.iter().map(|place| &columns[*place]))?;
            with_text.extend(lacking);
        }
        self.client.run(body)
    }

    /// Gives the columns their companions, and has the view show them.
    fn show_as_text<'a>(&mut self, metadata: &Metadata, columns: impl Iterator<Item = &'a Placed<'a>>) -> Result<()> {
        let table = &metadata.current.physical.table;
        let id = |placed: &Placed<'_>| (table.clone(), placed.hidden.companion());
        let new = Vec::from_iter(columns.filter(|placed| !self.companions.contains(&id(placed))));
        if new.is_empty() {
            return Ok(());
        }
        let present = self.columns_of(table)?;
        self.add_companions(table, new.iter().map(|placed| placed.hidden))?;
        for Placed { column, kind, .. } in new.iter().filter(|placed| !present.contains(&placed.hidden.companion())) {
            log::warn!(
                "{}.{} has a value that {kind} lacks, so it is text in ClickHouse",
                metadata.name(),
                column.name
            );
        }
        self.republish(metadata)?;
        self.companions.extend(new.into_iter().map(id));
        Ok(())
    }
}
