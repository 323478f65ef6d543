//! Writes rows in one transaction.
//!
//! Looking for a tombstone and then writing would let a delete slip in between. So every key, deleted ones too, is
//! first upserted, which locks it. Only then are tombstones written and read, and the rows that they cover removed.

use super::layout::{Array, CopyPause, Layout, Layouts, queue};
use super::{names, values};
use crate::store::metadata::TableRecord;
use rowtide_core::guard::{Entry, Folded, Meta, Written};
use rowtide_core::{Cell, Result, Row};
use rowtide_postgres::{Connection, code, sql};
use std::collections::HashSet;
use std::sync::Arc;

/// With fewer rows, a COPY saves nothing.
const LEAST_COPIED_ROWS: usize = 200;

/// The statements that bound a write.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Bounds {
    begin: &'static str,
    commit: &'static str,
    pub roll_back: &'static str,
}

impl Bounds {
    /// As a transaction of its own.
    pub const ALONE: Self = Self { begin: "BEGIN", commit: "COMMIT", roll_back: "ROLLBACK" };
    /// As a part of one that is open.
    pub const JOINED: Self = Self { begin: "SAVEPOINT part", commit: "RELEASE part", roll_back: "ROLLBACK TO part" };
}

/// Some of one table's entries.
pub(super) struct Part<'a> {
    record: &'a TableRecord,
    pub meta: &'a Meta,
    pub entries: Vec<&'a Entry<'a>>,
}

impl<'a> Part<'a> {
    pub fn new(record: &'a TableRecord, Folded { meta, entries, .. }: &'a Folded<'a>) -> Self {
        Self { record, meta, entries: entries.iter().collect() }
    }

    /// The older entries, and the newer ones.
    pub fn halves(&self) -> [Self; 2] {
        let mut older = self.entries.clone();
        older.sort_by_key(|entry| entry.version);
        let newer = older.split_off(older.len() / 2);
        [older, newer].map(|mut entries| {
            entries.sort_by_key(|entry| &entry.key);
            Self { entries, ..*self }
        })
    }

    fn deletes(&self) -> impl Iterator<Item = &'a Entry<'a>> {
        self.entries.iter().copied().filter(|entry| entry.row.is_none())
    }

    /// A delete locks its key with a row of NULLs, which the user's own table may not take. There it locks the table.
    fn locks_table(&self) -> bool {
        self.record.is_adopted && self.deletes().next().is_some()
    }

    /// Whether its keys are likely to be new, as in a table that is being filled. A plain COPY is twice as fast, and
    /// fails on any other.
    fn is_worth_copying(&self, layouts: &mut Layouts) -> bool {
        let generation = self.meta.schema.generation;
        if self.entries.len() < LEAST_COPIED_ROWS || self.meta.floor > generation || self.deletes().next().is_some() {
            return false;
        }
        let pause = layouts
            .copy_pauses
            .get_mut(&self.record.id)
            .filter(|pause| pause.generation == generation && pause.writes_left > 0);
        pause.map(|pause| pause.writes_left -= 1).is_none()
    }
}

/// Writes all parts, or nothing if the schema or floor of any has moved.
pub(super) fn write(
    connection: &mut Connection,
    layouts: &mut Layouts,
    parts: &[Part<'_>],
    may_copy: bool,
    bounds: Bounds,
) -> Result<Written> {
    if !fence(connection, parts, bounds)? {
        return connection.execute(bounds.roll_back).map(|()| Written::Outdated);
    }
    let layout = |part: &Part<'_>| layouts.get(connection, part.record, &part.meta.schema);
    let held: Vec<Arc<Layout>> = parts.iter().map(layout).collect::<Result<_>>()?;
    let mut changed = 0;
    // The entries that a tombstone may cover, each with the place of its part.
    let mut doubtful = Vec::new();
    let mut upserts = 0;
    for (place, (part, layout)) in parts.iter().zip(&held).enumerate() {
        // Keys are locked in one order, so nothing that is queued may be overtaken.
        if may_copy && upserts == 0 && part.is_worth_copying(layouts) {
            changed += part.entries.len() as u64;
            if !copy(connection, layouts, part, layout)? {
                continue;
            }
        } else {
            upserts += 1;
            upsert(connection, part, layout);
        }
        doubtful.extend(part.entries.iter().filter(|entry| entry.row.is_some()).map(|entry| (place, *entry)));
    }
    let deletes = Vec::from_iter(
        parts.iter().enumerate().flat_map(|(place, part)| part.deletes().map(move |entry| (place, entry))),
    );
    if !deletes.is_empty() {
        let statement = format!(
            "INSERT INTO _rowtide_tombstones AS t SELECT * FROM {TOMBSTONES} \
             ON CONFLICT (table_id, row_key) DO UPDATE SET version = excluded.version WHERE t.version < excluded.version"
        );
        queue(connection, &statement, &tombstone_arrays(parts, &deletes));
        remove(connection, &held, &deletes);
    }
    let mut covered = Vec::new();
    if upserts > 0 || !doubtful.is_empty() {
        let statement = format!(
            "SELECT ordinality - 1 FROM {TOMBSTONES} WITH ORDINALITY AS u(id, key, v) \
             WHERE v < (SELECT version FROM _rowtide_tombstones WHERE table_id = id AND row_key = key)"
        );
        queue(connection, &statement, &tombstone_arrays(parts, &doubtful));
        let outcomes = connection.run_queued()?;
        changed +=
            outcomes.iter().take(upserts).filter_map(|outcome| outcome.rows.first()?.number::<u64>(0)).sum::<u64>();
        let found = outcomes.last().into_iter().flat_map(|outcome| &outcome.rows);
        covered.extend(found.filter_map(|row| doubtful.get(row.number::<usize>(0)?).copied()));
    }
    remove(connection, &held, &covered);
    connection.queue(bounds.commit, &[]);
    connection.run_queued()?;
    let rows = parts.iter().map(|part| part.entries.len()).sum::<usize>() - deletes.len();
    Ok(Written::Done { stale: (rows as u64).saturating_sub(changed) + covered.len() as u64 })
}

/// Begins the transaction and takes each table's lock, so that no floor or schema moves before the commit. False if
/// one has moved already.
fn fence(connection: &mut Connection, parts: &[Part<'_>], Bounds { begin, .. }: Bounds) -> Result<bool> {
    let lock = |part: &Part<'_>| {
        format!(
            "pg_advisory_xact_lock{}({})",
            if part.locks_table() { "" } else { "_shared" },
            names::lock(&part.record.source)
        )
    };
    // A statement sees only what was committed before it began, so the records are read by a later one.
    let held = connection.query(format!(
        "{begin}; SELECT {}; SELECT concat_ws(' ', id, generation, revision, floor) FROM _rowtide_tables WHERE id IN ({})",
        sql::list(parts.iter().map(lock)),
        sql::list(parts.iter().map(|part| part.record.id))
    ))?;
    let held = HashSet::<_>::from_iter(held.iter().map(|row| row.text(0)));
    Ok(parts.iter().all(|Part { record, meta, .. }| {
        held.contains(&format!("{} {} {} {}", record.id, meta.schema.generation, meta.schema.revision, meta.floor))
    }))
}

/// Writes each row unless the table's has a higher version. A delete has version 0, and so only takes the lock.
fn upsert(connection: &mut Connection, part: &Part<'_>, layout: &Layout) {
    let Layout { schema, table, columns, version } = layout;
    let all = Vec::from_iter(0..columns.len());
    // The key is assigned too, or 1.0 would stay where the source has 1.00.
    let assignments =
        columns.iter().map(|column| &column.name).chain([version]).map(|name| format!("{name} = excluded.{name}"));
    let statement = format!(
        "WITH written AS (INSERT INTO {table} AS t ({}, {version}) SELECT {}, u.v FROM {} \
         ON CONFLICT ({}) DO UPDATE SET {} WHERE t.{version} < excluded.{version} RETURNING {version} AS v) \
         SELECT count(*) FROM written WHERE v > 0",
        layout.names(&all),
        layout.casts(&all),
        layout.unnest(&all),
        layout.names(&layout.key()),
        sql::list(assignments)
    );
    let placeholders = Vec::from_iter(part.deletes().map(|entry| schema.row_of_key(&entry.key)));
    let mut placeholders = placeholders.iter().filter(|_| !part.record.is_adopted);
    let rows = part.entries.iter().filter_map(|entry| match &entry.row {
        Some(row) => Some((Row(row), entry.version.0)),
        None => placeholders.next().map(|row| (Row(row), 0)),
    });
    queue(connection, &statement, &layout.arrays(&all, rows));
}

/// Inserts rows whose keys are all new, or fails. True if the table has any tombstone.
fn copy(connection: &mut Connection, layouts: &mut Layouts, part: &Part<'_>, layout: &Layout) -> Result<bool> {
    let Layout { schema, table, columns, version } = layout;
    let kinds =
        Vec::from_iter(schema.columns.iter().enumerate().map(|(place, column)| (&column.kind, schema.is_key(place))));
    let mut input =
        Vec::with_capacity(part.entries.iter().filter_map(|entry| entry.row.as_ref()).map(|row| row.len()).sum());
    for entry in &part.entries {
        for ((kind, is_key), cell) in kinds.iter().zip(Row(entry.row.as_deref().unwrap_or_default())) {
            match (cell, values::encode(cell, kind, *is_key)) {
                (Cell::Bytes(bytes), _) => input.extend([br"\\x", hex::encode(bytes).as_bytes()].concat()),
                (_, Some(text)) => write_copy_text(&mut input, &text),
                (_, None) => input.extend(br"\N"),
            }
            input.push(b'\t');
        }
        input.extend(itoa::Buffer::new().format(entry.version.0).bytes().chain(*b"\n"));
    }
    let names = layout.names(&Vec::from_iter(0..columns.len()));
    let id = part.record.id;
    let statements = format!(
        "COPY {table} ({names}, {version}) FROM STDIN; SELECT FROM _rowtide_tombstones WHERE table_id = {id} LIMIT 1"
    );
    let outcomes = connection.copy_in(&statements, &input).inspect_err(|error| {
        if error.code == Some(code::DUPLICATE) {
            let generation = schema.generation;
            let failures = layouts
                .copy_pauses
                .get(&id)
                .filter(|pause| pause.generation == generation)
                .map_or(1, |pause| pause.failures + 1);
            layouts
                .copy_pauses
                .insert(id, CopyPause { generation, failures, writes_left: 4u32.saturating_pow(failures) });
        }
    })?;
    Ok(outcomes.last().is_none_or(|outcome| outcome.affected > 0))
}

#[inline]
fn write_copy_text(out: &mut Vec<u8>, text: &[u8]) {
    let escape = |byte: u8| match byte {
        b'\\' => Some(b'\\'),
        b'\t' => Some(b't'),
        b'\n' => Some(b'n'),
        b'\r' => Some(b'r'),
        _ => None,
    };
    // Without a branch for each byte, the compiler looks at many at once.
    if !text.iter().fold(false, |found, byte| found | (*byte == b'\\') | (*byte <= b'\r')) {
        return out.extend_from_slice(text);
    }
    text.iter().for_each(|byte| match escape(*byte) {
        Some(letter) => out.extend([b'\\', letter]),
        None => out.push(*byte),
    });
}

/// Tombstones, from the parameters of `tombstone_arrays`.
const TOMBSTONES: &str = "unnest($1::bigint[], $2::bytea[], $3::bigint[])";

fn tombstone_arrays(parts: &[Part<'_>], entries: &[(usize, &Entry<'_>)]) -> [Array; 3] {
    let mut keys = Array::of_bytes();
    entries.iter().for_each(|(_, entry)| keys.push(Some(&entry.tombstone_key())));
    let ids = Array::of_numbers(entries.iter().map(|(place, _)| parts[*place].record.id.into()));
    [ids, keys, Array::of_numbers(entries.iter().map(|(_, entry)| entry.version.0))]
}

/// Deletes the entries' rows, unless those are newer. We hold their locks, so their addresses stay as they are.
fn remove(connection: &mut Connection, layouts: &[Arc<Layout>], entries: &[(usize, &Entry<'_>)]) {
    for group in entries.chunk_by(|a, b| a.0 == b.0) {
        let layout @ Layout { table, version, .. } = &*layouts[group[0].0];
        let key = layout.key();
        // As a join, the planner might go through the table once for each key.
        let statement = format!(
            "DELETE FROM ONLY {table} WHERE ctid = ANY(ARRAY(SELECT (SELECT t.ctid FROM ONLY {table} AS t WHERE {} AND t.{version} <= u.v) FROM {}))",
            layout.has_key(),
            layout.unnest(&key)
        );
        queue(
            connection,
            &statement,
            &layout.arrays(&key, group.iter().map(|(_, entry)| (entry.key.cells(), entry.version.0))),
        );
    }
}
