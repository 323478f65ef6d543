//! What the catalog's findings mean for the capture, as the log gets to each.

use super::log::LogState;
use super::position::Followed;
use super::watcher::Finding;
use crate::api::{OnSchemaChange, Purpose};
use crate::capture::Events;
use rowtide_core::capture::{Contents, LogOffset, TableId};
use rowtide_core::{Error, Result, TableName};
use rowtide_postgres::catalog::Table;
use rowtide_postgres::{Lsn, Transition};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Renames that took place at once, as moves of which none overwrites a table that has yet to move.
fn in_sequence(renames: &[(TableName, TableName)]) -> Vec<(TableName, TableName)> {
    let is_taken = |(_, to): &&(TableName, TableName)| renames.iter().any(|(from, _)| from == to);
    let (waiting, free): (Vec<_>, Vec<_>) = renames.iter().partition(is_taken);
    let aside = |from: &TableName| TableName::new("", from.to_string());
    let out = waiting.iter().map(|(from, _)| (from.clone(), aside(from)));
    out.chain(free.into_iter().cloned()).chain(waiting.iter().map(|(from, to)| (aside(from), to.clone()))).collect()
}

impl LogState {
    /// Acts on the findings that the log has got to.
    pub fn settle(&mut self, events: &mut Events<'_>) -> Result<()> {
        while self.watcher.pending.front().is_some_and(|finding| finding.at <= self.lsn) {
            let finding = &self.watcher.pending[0];
            let reshaped = finding.tables.iter().find_map(|(oid, table)| match (self.tables.get(oid), table) {
                (Some(Followed { current, shown_at, .. }), Some(table)) => {
                    (*shown_at < finding.at && table.is_reshaped_from(current)).then_some(&current.name)
                }
                (Some(Followed { current, .. }), None) => Some(&current.name),
                (None, table) => {
                    table.as_ref().map(|table| &table.name).filter(|name| self.is_newly_made(name, events))
                }
            });
            reshaped.cloned().map_or(Ok(()), |name| self.check_permitted(&name, events))?;
            self.watcher.pending.pop_front().map_or(Ok(()), |finding| self.apply(finding, events))?;
        }
        self.describe_unchecked(events)
    }

    /// Whether a table that is not followed has come into being, and not merely been selected.
    fn is_newly_made(&self, name: &TableName, events: &Events<'_>) -> bool {
        events.capture.find(name).is_none() || self.earlier_filter.as_ref().is_some_and(|filter| filter.selects(name))
    }

    pub fn check_permitted(&mut self, table: &TableName, events: &mut Events<'_>) -> Result<()> {
        if events.options.on_schema_change != OnSchemaChange::Stop {
            return Ok(());
        }
        // The next run then begins right here.
        events.capture.gate();
        self.emit(events)?;
        Err(Error::stop(format!("stopped before a change to the schema of {table}"))
            .fix("when you have looked at it, run once with --on-schema-change follow"))
    }

    fn apply(&mut self, Finding { at, tables, renames, writers }: Finding, events: &mut Events<'_>) -> Result<()> {
        let leaves = |oid: &u32, followed: &mut Followed| {
            tables.get(oid).is_some_and(|table| table.as_ref().is_none_or(|table| table.name != followed.current.name))
        };
        let left =
            HashSet::<_>::from_iter(self.tables.extract_if(.., leaves).map(|(_, left)| left.current.name.clone()));
        let moves = in_sequence(&renames);
        let is_dropped = |name: &TableName| left.contains(name) && !renames.iter().any(|(from, _)| from == name);
        events.note_ddl(is_dropped, &Vec::from_iter(moves.iter().map(|(from, to)| (from, to))))?;
        for (name, id) in Vec::from_iter(left.iter().filter_map(|name| Some((name, events.capture.find(name)?)))) {
            log::info!("{name} was dropped or renamed; its target stays as it is");
            events.capture.drop_table(id);
        }
        for (oid, table) in tables.into_iter().filter_map(|(oid, table)| Some((oid, table?))) {
            let membership = self.tables.get(&oid).and_then(|followed| followed.base().membership);
            match self.tables.get(&oid) {
                Some(followed) if followed.shown_at > at => {}
                Some(_) => self.promote(table.clone(), at, events)?,
                None => self.arrive(table.clone(), events)?,
            }
            let Some(followed) = self.tables.get_mut(&oid) else { continue };
            let is_ours = |written: u32| written == oid || table.partition(written).is_some();
            let early = writers.iter().filter(|(written, _)| membership != table.membership && is_ours(*written));
            followed.early_writers.extend(early.map(|(_, xid)| xid));
            followed.base = (table != followed.current).then_some(table);
        }
        self.relations.values_mut().for_each(|relation| relation.unbind());
        self.oids = self.tables.iter().map(|(oid, followed)| (followed.current.name.clone(), *oid)).collect();
        Ok(())
    }

    /// The log has none of a table's rows from before it was published, so only a copy brings those.
    fn arrive(&mut self, table: Arc<Table>, events: &mut Events<'_>) -> Result<()> {
        let reason = "it has been created, or another table has been renamed to it";
        let needs_copy = self.is_newly_made(&table.name, events) && events.options.purpose != Purpose::Tail;
        let id = events.capture.track_because(&table.name, reason);
        events.capture.touch(id);
        self.tables
            .insert(table.oid, Followed { current: table, base: None, early_writers: Vec::new(), shown_at: Lsn(0) });
        if needs_copy { events.capture.resync(id, reason) } else { Ok(()) }
    }

    /// Gives the capture the schema of a later description, which the catalog showed when the log ended `at` that place.
    pub fn promote(&mut self, table: Arc<Table>, at: Lsn, events: &mut Events<'_>) -> Result<()> {
        let Some(followed) = self.tables.get_mut(&table.oid) else { return Ok(()) };
        followed.shown_at = at;
        followed.base = Some(followed.base().clone());
        let old = std::mem::replace(&mut followed.current, table.clone());
        let Some(id) = events.capture.find(&table.name).filter(|_| old != table) else { return Ok(()) };
        let Some(known) = events.capture.schema(id).cloned().filter(|_| table.problem.is_none()) else {
            events.capture.touch(id);
            return table.error().map_or(Ok(()), |error| refuse(id, error, events));
        };
        let mut schema = table.revision_of(&old, &known);
        schema.choose_key(events.options.keys.of(&table.name));
        let reason = match Transition::between(&old, &table) {
            Transition::Rewrite(reason) => reason,
            _ if schema.validate().is_err() || !known.key_survives(&schema, |old, new| old.id == new.id) => {
                "its key has changed".into()
            }
            _ if events.masks_anew(id, &schema) => "a column has been given a name that is masked".into(),
            _ if !events.capture.keeps_row_keys(id, &schema) => "it has no key, and a column has been dropped".into(),
            Transition::Revision => {
                if table.is_reshaped_from(&old) {
                    events.capture.revise(id, schema);
                } else {
                    events.capture.recheck(id);
                }
                return Ok(());
            }
        };
        events.capture.regenerate(id, schema, Contents::Unknown(&reason))
    }

    /// Tells the capture what the tables that it is in doubt of look like at the place that has been read.
    fn describe_unchecked(&mut self, events: &mut Events<'_>) -> Result<()> {
        for name in events.capture.unchecked() {
            let id = events.capture.track(&name);
            match self.oids.get(&name) {
                Some(oid) => self.describe(*oid, id, events)?,
                None if self.watcher.pending.is_empty() => events.capture.catalog_read(id, None, LogOffset::default()),
                None => {}
            }
        }
        Ok(())
    }

    pub fn describe(&mut self, oid: u32, id: TableId, events: &mut Events<'_>) -> Result<()> {
        let table = &self.tables[&oid].current;
        if let Some(error) = table.error() {
            // It may have been mended since.
            return if self.watcher.has_news_of(oid) { Ok(()) } else { refuse(id, error, events) };
        }
        let capture = &mut events.capture;
        let at = match capture.schema(id) {
            Some(_) => Lsn(0),
            // Its rows are passed over until the copy can begin.
            None if capture.will_copy(id) && self.watcher.has_news_of(oid) => return Ok(()),
            None if capture.will_copy(id) => self.watcher.at,
            None => {
                capture.adopt(id, table.schema(), Contents::Unknown("its schema was not known")).map(|()| Lsn(0))?
            }
        };
        capture.catalog_read(id, Some(table.described(self.watcher.details.get(&oid))), at.into());
        Ok(())
    }
}

fn refuse(id: TableId, error: Error, events: &mut Events<'_>) -> Result<()> {
    let exclude = format!("leave it out with --exclude {}", events.capture.name(id).table);
    events.capture.refuse(id, error.fix(exclude))
}

/// The followed tables' ids by their names.
pub(super) type Oids = HashMap<TableName, u32>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_that_swap_their_names_move_by_way_of_others() {
        let [a, b, c] = ["a", "b", "c"].map(|table| TableName::new("s", table));
        let mut held = HashMap::from([(a.clone(), 1), (b.clone(), 2)]);
        for renames in
            [[(a.clone(), b.clone()), (b.clone(), a.clone())], [(a.clone(), b.clone()), (b.clone(), c.clone())]]
        {
            for (from, to) in in_sequence(&renames) {
                let moved = held.remove(&from).unwrap();
                assert_eq!(held.insert(to, moved), None);
            }
        }
        assert_eq!(held, HashMap::from([(b, 2), (c, 1)]));
    }
}
