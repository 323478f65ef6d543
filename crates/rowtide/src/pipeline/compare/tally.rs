//! Compares a table without a key. Its rows cannot be looked up, so each side is summed, in buckets by their hashes.

use super::Difference;
use super::sides::{Sides, Table, canonical};
use crate::api::JsonForm;
use rowtide_core::capture::{Found, Task};
use rowtide_core::{Result, Row};
use std::hash::{DefaultHasher, Hasher};

/// With this many, few buckets hold both a row that changes and one that is wrong.
const BUCKETS: usize = 1 << 18;
/// The count of equal rows may go up and down, and so look still at a few looks.
const LOOKS: usize = 6;
const PIECE_ROWS: usize = 5000;

/// Gives the count of the source's rows, and how the target differs. `catch_up` waits until that has all that the
/// source has committed by now, and says whether a sync is writing.
pub fn compare_keyless(
    sides: &mut Sides,
    table: &Table,
    mut catch_up: impl FnMut() -> Result<bool>,
) -> Result<(u64, Option<Difference>)> {
    let source = Tally::of_source(sides, table)?;
    let rows = source.rows();
    let mut doubts = Doubts::new(source, &Tally::of_target(sides, table)?);
    let mut looks = LOOKS;
    while looks > 0 && !doubts.buckets.is_empty() {
        looks = if catch_up()? { looks - 1 } else { 0 };
        doubts.look_at_target(&Tally::of_target(sides, table)?);
        doubts.look_at_source(&Tally::of_source(sides, table)?);
    }
    Ok((rows, doubts.describe().map(Difference::Table)))
}

/// For each bucket, the count of its rows and the sum of their hashes.
struct Tally(Vec<(i64, u64)>);

impl Tally {
    fn new() -> Self {
        Self(vec![(0, 0); BUCKETS])
    }

    /// Adds a row of the target's schema, without the key that was made up.
    fn add(&mut self, table: &Table, row: Row<'_>, json_form: JsonForm) {
        let schema = table.stored();
        let mut hasher = DefaultHasher::new();
        for (_, (column, cell)) in
            schema.columns.iter().zip(row).enumerate().filter(|(place, _)| !schema.is_key(*place))
        {
            std::hash::Hash::hash(&canonical(&column.kind, cell, json_form), &mut hasher);
        }
        let hash = hasher.finish();
        let (count, sum) = &mut self.0[hash as usize % BUCKETS];
        *count += 1;
        *sum = sum.wrapping_add(hash);
    }

    /// Reads the source with one query.
    fn of_source(sides: &mut Sides, table: &Table) -> Result<Self> {
        let mut tally = Self::new();
        let mut is_first = true;
        while let Found::Rows(rows) = sides.read(&table.source, &Task::Scan { query: 0, is_first, rows: PIECE_ROWS })? {
            for span in &rows.spans {
                tally.add(table, Row(&table.transformed(span.row(&rows.bytes))), sides.json_form);
            }
            is_first = false;
            if !rows.cut_short {
                break;
            }
        }
        Ok(tally)
    }

    fn of_target(sides: &mut Sides, table: &Table) -> Result<Self> {
        let mut tally = Self::new();
        let mut after = None;
        loop {
            let page = sides.target_keys(table, after.as_ref())?;
            let rows = if page.keys.is_empty() { Vec::new() } else { sides.target_rows(table, &page.keys)? };
            for row in rows.iter().flatten() {
                tally.add(table, Row(row), sides.json_form);
            }
            tally.0[0].0 += page.strays.len() as i64;
            after = page.next;
            if after.is_none() {
                return Ok(tally);
            }
        }
    }

    fn rows(&self) -> u64 {
        self.0.iter().map(|(count, _)| count.unsigned_abs()).sum()
    }
}

/// The buckets that have differed at every look, while the source stayed as it was.
struct Doubts {
    source: Tally,
    /// Each bucket, with how many rows the target had too many there.
    buckets: Vec<(usize, i64)>,
}

impl Doubts {
    fn new(source: Tally, target: &Tally) -> Self {
        let mut doubts = Self { source, buckets: (0..BUCKETS).map(|bucket| (bucket, 0)).collect() };
        doubts.look_at_target(target);
        doubts
    }

    fn look_at_target(&mut self, target: &Tally) {
        self.buckets.retain_mut(|(bucket, surplus)| {
            *surplus = target.0[*bucket].0 - self.source.0[*bucket].0;
            target.0[*bucket] != self.source.0[*bucket]
        });
    }

    /// A bucket that has changed meanwhile is left to the sync.
    fn look_at_source(&mut self, source: &Tally) {
        self.buckets.retain(|(bucket, _)| source.0[*bucket] == self.source.0[*bucket]);
    }

    /// How many rows differ at the least, and how. `None` if none does.
    fn describe(&self) -> Option<String> {
        self.buckets.first()?;
        let count = |sign: i64| {
            self.buckets.iter().map(|(_, surplus)| (surplus * sign).max(i64::from(*surplus == 0))).sum::<i64>()
        };
        Some(format!("rows differ, which have no key: {} missing, {} extra", count(-1), count(1)))
    }
}
