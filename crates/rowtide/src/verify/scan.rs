//! Goes through both sides in parallel, and names the rows that differ at first sight.

use super::sides::{KEYS_PER_READ, Sides, Table};
use crate::lock;
use crate::stores::KeyPage;
use rowtide_core::capture::{Found, KeyRange, Task};
use rowtide_core::{Error, Key, Result};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::Scope;
use std::time::{Duration, Instant};

const CHUNK_ROWS: usize = 5000;

/// Rows of the table at that place in the list.
pub(super) type Suspects = (usize, KeyPage);

enum Work {
    /// Rows of the source, to be looked up in the target.
    Range(KeyRange),
    /// The other way round.
    Keys(KeyPage),
}

fn hand_on<T>(to: &SyncSender<T>, item: T) -> Result<()> {
    to.send(item).map_err(|_| Error::stop("the comparison has ended"))
}

/// One of the `sides` cuts the source into ranges, one lists the target's keys, and the others compare. The
/// function that is returned tells how many rows of the source were read.
pub(super) fn start<'scope>(
    threads: &'scope Scope<'scope, '_>,
    sides: Vec<Sides>,
    tables: &'scope [Table],
    wanted: &'scope [usize],
    rate: Option<u32>,
) -> (Receiver<Result<Suspects>>, impl Fn() -> u64 + use<>) {
    let ((work, queue), (found, suspects)) = (sync_channel(sides.len()), sync_channel(sides.len()));
    let (queue, rows, started) = (Arc::new(Mutex::new(queue)), Arc::new(AtomicU64::new(0)), Instant::now());
    for (number, mut sides) in sides.into_iter().enumerate() {
        let (found, rows) = (found.clone(), rows.clone());
        let (work, queue) = if number < 2 { (Some(work.clone()), None) } else { (None, Some(queue.clone())) };
        let count = move |more: usize| {
            let total = Duration::from_secs(rows.fetch_add(more as u64, Relaxed) + more as u64);
            std::thread::sleep(rate.map_or(Duration::ZERO, |rate| (total / rate).saturating_sub(started.elapsed())));
        };
        threads.spawn(move || {
            let outcome = match work {
                Some(work) if number == 0 => wanted.iter().try_for_each(|place| {
                    split(&mut sides, &tables[*place], |range| hand_on(&work, (*place, Work::Range(range))))
                }),
                Some(work) => wanted.iter().try_for_each(|place| {
                    sides
                        .target
                        .scan(&tables[*place].plan.schema, &mut |page| hand_on(&work, (*place, Work::Keys(page))))
                }),
                None => std::iter::from_fn(|| lock(queue.as_ref()?).recv().ok()).try_for_each(|(place, work)| {
                    let page = match work {
                        Work::Range(range) => {
                            KeyPage { keys: compare(&mut sides, &tables[place], range, &count)?, strays: Vec::new() }
                        }
                        Work::Keys(page) => KeyPage { keys: unknown(&mut sides, &tables[place], &page.keys)?, ..page },
                    };
                    if page.keys.is_empty() && page.strays.is_empty() {
                        Ok(())
                    } else {
                        hand_on(&found, Ok((place, page)))
                    }
                }),
            };
            let _ = outcome.map_err(|error| found.send(Err(error)));
        });
    }
    (suspects, move || rows.load(Relaxed))
}

fn split(sides: &mut Sides, table: &Table, each: impl Fn(KeyRange) -> Result<()>) -> Result<()> {
    let mut range = KeyRange::default();
    while let Found::Bound(Some(key)) =
        sides.read(&table.source, &Task::Split { range: range.clone(), rows: CHUNK_ROWS })?
    {
        each(KeyRange { after: range.after.replace(key.clone()), through: Some(key) })?;
    }
    each(range)
}

/// The keys of the range's rows that the target lacks, or has otherwise.
fn compare(sides: &mut Sides, table: &Table, mut range: KeyRange, count: impl Fn(usize)) -> Result<Vec<Key>> {
    let (schema, mut suspects) = (&table.plan.schema, Vec::new());
    while let Found::Rows(rows) =
        sides.read(&table.source, &Task::Range { range: range.clone(), rows: 2 * CHUNK_ROWS })?
    {
        count(rows.spans.len());
        for spans in rows.spans.chunks(KEYS_PER_READ) {
            let keys: Vec<_> = spans.iter().map(|span| table.source.key_of(span.row(&rows.bytes))).collect();
            range.after = keys.last().cloned();
            for ((held, key), span) in sides.target.rows(schema, &keys)?.into_iter().zip(keys).zip(spans) {
                let differs =
                    |held: Vec<u8>| !sides.differing(schema, &table.shaped(span.row(&rows.bytes)), &held).is_empty();
                suspects.extend(held.is_none_or(differs).then_some(key));
            }
        }
        if !rows.cut_short {
            break;
        }
    }
    Ok(suspects)
}

/// Those of the keys that the source lacks.
fn unknown(sides: &mut Sides, table: &Table, keys: &[Key]) -> Result<Vec<Key>> {
    let (schema, mut unknown) = (table.source.of_key_alone(), Vec::new());
    for some in keys.chunks(KEYS_PER_READ) {
        unknown.extend(
            some.iter()
                .zip(sides.source_rows(&schema, some)?)
                .filter(|(_, row)| row.is_none())
                .map(|(key, _)| key.clone()),
        );
    }
    Ok(unknown)
}
