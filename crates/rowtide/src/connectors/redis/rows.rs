//! Writes, rewrites and removes rows.

use super::keys::Names;
use super::scan::{Found, Scan};
use super::scripts::{LOWEST, ROWS_IN_A_CALL, Script, Stamp, VERSION_DIGITS};
use super::values::{Template, read_row};
use super::{Metadata, Redis};
use crate::store::cas::PageSize;
use rowtide_core::guard::{Entry, Migration};
use rowtide_core::{Cell, Error, Result, Row, Schema, Version};
use std::borrow::Cow;
use std::sync::Arc;

/// The server's usual `proto-max-bulk-len`. It drops a connection that sends more.
const MAX_VALUE_BYTES: usize = 512 << 20;

/// A row to write, or with none, a tombstone.
struct Write<'a> {
    hash: u16,
    name: Vec<u8>,
    version: Version,
    row: Option<Cow<'a, [u8]>>,
}

/// Cuts what is sorted by its hashes into the calls of a script.
fn calls<T>(items: &[T], hash: fn(&T) -> u16) -> impl Iterator<Item = &[T]> + Clone {
    items.chunk_by(move |a, b| hash(a) == hash(b)).flat_map(|some| some.chunks(ROWS_IN_A_CALL))
}

impl Redis {
    /// The entries are all of one shard, or of a table that has none. Returns how many were stale.
    pub fn put_rows(&mut self, names: &Names, schema: &Arc<Schema>, entries: &[Entry<'_>]) -> Result<u64> {
        let mut writes = Vec::from_iter(entries.iter().map(|entry| {
            let name = names.row(&entry.key);
            Write { hash: names.hash_of(&name), name, version: entry.version, row: entry.row.as_deref().map(Cow::from) }
        }));
        writes.sort_by_key(|write| write.hash);
        self.write(names, schema, &writes)
    }

    fn write(&mut self, names: &Names, schema: &Arc<Schema>, writes: &[Write<'_>]) -> Result<u64> {
        let template = Template::new(schema);
        let mut pipeline = self.client.pipeline()?;
        let mut value = Vec::new();
        let calls = calls(writes, |write| write.hash);
        for some in calls.clone() {
            let keys = some.iter().map(|write| write.name.as_slice());
            // In a cluster, a call has only a row or two.
            let lowest = some.iter().map(|write| write.version).min().filter(|_| names.hashes() == 1);
            let words = some.len() * 2 + usize::from(lowest.is_some());
            let command = pipeline.call(Script::Put, names.hash(some[0].hash).as_bytes(), keys, words);
            for Write { version, row, .. } in some {
                value.clear();
                row.iter().for_each(|row| template.write(&mut value, Row(row)));
                if let Some(row) = row.as_ref().filter(|_| value.len() > MAX_VALUE_BYTES) {
                    let why = Error::stop("its JSON has over 512 MB").fix("leave its large columns out");
                    self.rejects.take(schema, *version, row, why)?;
                    value.clear();
                }
                let revision = if value.is_empty() { 0 } else { schema.revision };
                command.word(&Stamp { version: *version, revision }.digits());
                command.word(&value);
            }
            if let Some(version) = lowest {
                command.word(&Stamp { version, revision: 0 }.digits()[..VERSION_DIGITS]);
            }
        }
        let mut stale = 0;
        for (some, reply) in calls.zip(self.client.run(pipeline)?) {
            stale += reply.item(0).number().unwrap_or_default() as u64;
            for write in reply.items().iter().skip(1).filter_map(|place| some.get(place.number()? as usize)) {
                let why = Error::stop(format!("rowtide did not write the key {}", write.name.escape_ascii()))
                    .fix("delete that key, or keep rowtide's apart with ?prefix= or --rename-table");
                self.rejects.take(schema, write.version, write.row.as_deref().unwrap_or_default(), why)?;
            }
        }
        Ok(stale)
    }

    /// Goes through the rows and tombstones whose stamps are `wanted`, a page at a time.
    fn scan(
        &mut self,
        names: &Names,
        wanted: impl Fn(Stamp) -> bool,
        mut each: impl FnMut(&mut Self, &[Found]) -> Result<()>,
    ) -> Result<()> {
        let mut scan = Scan::default();
        while !scan.is_over(names) {
            let mut found = scan.page(&mut self.client, names)?;
            found.retain(|found| wanted(found.stamp));
            if !found.is_empty() {
                each(self, &found)?;
            }
        }
        Ok(())
    }

    pub fn remove_rows(&mut self, names: &Names, floor: Version) -> Result<()> {
        let least = Stamp { version: floor, revision: 0 }.digits();
        // This spares a table's first sweep the walk over all of its rows.
        let lowest = self.client.ask(&[b"HGET", names.hash(0).as_bytes(), LOWEST])?;
        if lowest.bytes().is_some_and(|lowest| *lowest >= least[..VERSION_DIGITS]) {
            return Ok(());
        }
        let remove = |redis: &mut Self, found: &[Found]| {
            let mut pipeline = redis.client.pipeline()?;
            for some in calls(found, |found| found.hash) {
                let keys = some.iter().map(|found| found.name.as_slice());
                pipeline.call(Script::Remove, names.hash(some[0].hash).as_bytes(), keys, 1).word(&least);
            }
            redis.client.run(pipeline).map(drop)
        };
        self.scan(names, |stamp| stamp.version < floor, remove)
    }

    /// Writes the rows of outdated revisions again, under the current one.
    pub fn rewrite_rows(&mut self, names: &Names, metadata: &Metadata) -> Result<()> {
        let current = &metadata.current.schema;
        let ways =
            Vec::from_iter(metadata.outdated().map(|old| (&old.schema, Migration::between(&old.schema, current))));
        // Revisions count anew in each generation, and the rows of older ones are below this.
        let least = if current.is_merged() { Version::ZERO } else { current.generation.max(metadata.floor) };
        let way = |stamp: Stamp| ways.iter().find(|(old, _)| old.revision == stamp.revision && stamp.version >= least);
        let carry = |found: &Found, stamp: &[u8], json: &[u8]| {
            let stamp = Stamp::parse(stamp)?;
            let (old, migration) = way(stamp)?;
            let held = read_row(json, old);
            let cells = Vec::from_iter(old.columns.iter().zip(Row(&held)));
            let mut row = Vec::new();
            migration.carry(
                |column| cells.iter().find(|(old, _)| old.id == column.id).map_or(Cell::Null, |(_, cell)| *cell),
                &mut row,
            );
            Some(Write { hash: found.hash, name: found.name.clone(), version: stamp.version, row: Some(row.into()) })
        };
        let mut size = PageSize::default();
        let rewrite = |redis: &mut Self, mut found: &[Found]| {
            while let Some(page) = found.split_off(..size.0.min(found.len())).filter(|page| !page.is_empty()) {
                let mut pipeline = redis.client.pipeline()?;
                let calls = calls(page, |found| found.hash);
                for some in calls.clone() {
                    let keys = some.iter().map(|found| found.name.as_slice());
                    pipeline.call(Script::Read, names.hash(some[0].hash).as_bytes(), keys, 0);
                }
                let mut writes = Vec::new();
                for (some, reply) in calls.zip(redis.client.run(pipeline)?) {
                    let held = some.iter().zip(reply.item(0).items()).zip(reply.item(1).items());
                    writes
                        .extend(held.filter_map(|((found, stamp), json)| carry(found, stamp.bytes()?, json.bytes()?)));
                }
                size.adapt(page.len(), writes.iter().filter_map(|write| write.row.as_deref()).map(<[u8]>::len).sum());
                redis.write(names, current, &writes)?;
            }
            Ok(())
        };
        self.scan(names, |stamp| way(stamp).is_some(), rewrite)
    }
}
