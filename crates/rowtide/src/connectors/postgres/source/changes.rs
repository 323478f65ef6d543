//! Passes the stream's messages to the capture.

use super::log::{LogState, Transaction};
use crate::capture::Events;
use rowtide_core::capture::TableId;
use rowtide_core::{Cell, Error, Origin, Result, Schema};
use rowtide_postgres::catalog::Table;
use rowtide_postgres::pgoutput::{Message, Relation, RowChange};
use rowtide_postgres::{Images, Malformed, RowDecoder, Transition};
use std::sync::Arc;

/// How the log lays a table's rows out at present.
pub(super) struct LoggedTable {
    relation: Relation,
    /// The partition that the log has described along with it.
    partition: Option<u32>,
    binding: Option<Binding>,
}

/// A decoder, with the schema that it was made for.
struct Binding {
    id: TableId,
    schema: Arc<Schema>,
    /// `None` if the rows fit no schema, and the user accepts the gap.
    decoder: Option<RowDecoder>,
    /// Whether each old row has the whole key.
    has_old_keys: bool,
    is_deferrable: bool,
}

impl LoggedTable {
    pub fn unbind(&mut self) {
        self.binding = None;
    }
}

impl LogState {
    #[inline]
    pub fn take(&mut self, message: Message<'_>, events: &mut Events<'_>) -> Result<()> {
        let described = self.last_described.take();
        match message {
            Message::Row(change) => self.row(&change, false, events).map(|()| self.count_change())?,
            Message::Begin { commit, time_ms, xid } => {
                self.transaction = Some(Transaction { commit, time_ms, xid, changes: 0, doubted: Vec::new() });
                self.unseen.extend(Some(xid).filter(|xid| !self.watcher.snapshot.sees(*xid)));
                let database = Some(self.database.clone());
                let previous_commit = self.last_commit.map(|end| end.0);
                events.begin(Origin {
                    time_ms,
                    position: commit.0,
                    xid: Some(xid),
                    database,
                    previous_commit,
                    ..Origin::default()
                });
            }
            Message::Commit(end) => {
                self.last_read = self.transaction.take().map(|it| (it.commit, it.time_ms));
                self.lsn = self.lsn.max(end);
                self.last_commit = Some(end);
            }
            Message::Relation(relation) => {
                // A row of a partition comes as its table's, and the two are described in turn.
                match described.and_then(|root| self.relations.get_mut(&root)) {
                    Some(root) => root.partition = Some(relation.oid),
                    None => self.last_described = Some(relation.oid).filter(|oid| self.is_partitioned(*oid)),
                }
                self.relations.insert(relation.oid, LoggedTable { relation, partition: None, binding: None });
            }
            Message::Truncate(oids) => self.truncate(&oids, events).map(|()| self.count_change())?,
            Message::Keepalive { end, wants_reply } => {
                self.owes_reply |= wants_reply;
                if self.transaction.is_none() {
                    self.lsn = self.lsn.max(end);
                }
            }
            Message::Other => self.last_described = described,
        }
        Ok(())
    }

    fn is_partitioned(&self, oid: u32) -> bool {
        self.tables.get(&oid).is_some_and(|followed| followed.current.partitions.is_some())
    }

    /// Whether no earlier session has sent the change that is being read.
    #[inline]
    fn is_new_change(&self) -> Result<bool> {
        let Transaction { commit, changes, .. } = self.transaction.as_ref().ok_or(Malformed)?;
        Ok(self.sent.is_none_or(|(sent_commit, count)| sent_commit != *commit || *changes >= count))
    }

    /// Call it only once the capture has the change: a failure on the way there must leave it to the next session.
    #[inline]
    fn count_change(&mut self) {
        self.transaction.iter_mut().for_each(|transaction| transaction.changes += 1);
    }

    fn truncate(&mut self, oids: &[u32], events: &mut Events<'_>) -> Result<()> {
        let is_new = self.is_new_change()?;
        for oid in oids {
            // What was described after it is another of these tables.
            self.relations.entry(*oid).and_modify(|table| table.partition = None);
            match self.find(*oid, events)? {
                Some(id) if is_new => events.capture.truncate(id),
                Some(id) => events.capture.touch(id),
                None => {}
            }
            self.emit(events)?;
        }
        Ok(())
    }

    #[inline]
    fn row(&mut self, change: &RowChange<'_>, is_retry: bool, events: &mut Events<'_>) -> Result<()> {
        let send = self.is_new_change()?;
        let is_current = |binding: &&Binding| {
            events.capture.schema(binding.id).is_some_and(|schema| Arc::ptr_eq(schema, &binding.schema))
        };
        let binding = match self.relations.get(&change.oid).ok_or(Malformed)?.binding.as_ref().filter(is_current) {
            Some(binding) => Some(binding),
            None => {
                let binding = self.bind(change.oid, events)?;
                let table = self.relations.get_mut(&change.oid).ok_or(Malformed)?;
                table.binding = binding;
                table.binding.as_ref()
            }
        };
        let Some(Binding { id, schema, decoder: Some(decoder), has_old_keys, is_deferrable }) = binding else {
            return Ok(());
        };
        let capture = &mut events.capture;
        capture.expect_rows(*id);
        if events.options.foreign_format {
            capture.origin_mut().event_position = Some(change.lsn.0);
        }
        let Ok(Images { before, after, is_partial }) = decoder.decode(change, capture.images()) else {
            if !is_retry {
                // The log does not describe a table again when one of its enums gets a label.
                self.relations.entry(change.oid).and_modify(LoggedTable::unbind);
                return self.row(change, true, events);
            }
            capture.request_snapshot(*id, "the log holds a row that does not fit its schema");
            return Ok(());
        };
        let keys = || before.into_iter().chain(after);
        let is_doubted = self.transaction.as_ref().is_some_and(|it| it.doubted.contains(&change.oid));
        if is_doubted && schema.key.is_empty() {
            capture.request_snapshot(*id, "a partition may have been truncated");
        }
        if (*is_deferrable || (is_doubted && !schema.key.is_empty()))
            && keys().all(|span| schema.key_cells(span.row(capture.images())).all(|cell| cell != Cell::Absent))
        {
            // Only a read tells which row has the key after the commit.
            let keys = Vec::from_iter(keys().map(|span| schema.key_of(span.row(capture.images()))));
            keys.into_iter().for_each(|key| capture.request_row(*id, key));
            capture.flush_if_full();
        } else if is_partial || (before.is_some() && !has_old_keys) {
            capture.partial_change(*id, before, after, send);
        } else {
            capture.change(*id, before, after, send);
        }
        Ok(())
    }

    /// The table that the log means by this id, if it is synced. The catalog has by then shown all DDL that came before.
    fn find(&mut self, oid: u32, events: &mut Events<'_>) -> Result<Option<TableId>> {
        let Some(id) = self.tables.get(&oid).and_then(|followed| events.capture.find(&followed.current.name)) else {
            return Ok(None);
        };
        if events.capture.schema(id).is_none()
            && !events.capture.will_copy(id)
            && self.tables[&oid].current.problem.is_none()
        {
            self.describe(oid, id, events)?;
        }
        let xid = self.transaction.as_ref().ok_or(Malformed)?.xid;
        if !self.watcher.snapshot.sees(xid) && events.capture.schema(id).is_some() {
            self.watcher.server.await_visible(&[xid])?;
            self.poll(events.options)?;
        }
        // Under another name, it is another table.
        let name = &self.tables[&oid].current.name;
        let has_moved = self.relations.get(&oid).is_some_and(|logged| logged.relation.name != *name)
            && self.watcher.names.get(&oid) != Some(name);
        Ok(Some(id).filter(|_| !has_moved))
    }

    /// `None` if the rows are not selected, or are left to a snapshot.
    fn bind(&mut self, oid: u32, events: &mut Events<'_>) -> Result<Option<Binding>> {
        let Some(id) = self.find(oid, events)? else { return Ok(None) };
        events.capture.note_rows(id);
        if events.capture.schema(id).is_none() {
            return Ok(None);
        }
        let base = self.tables[&oid].base().clone();
        let current = self.tables[&oid].current.clone();
        let renamed =
            |(table, at): (&Arc<Table>, _)| (Arc::new(Table { name: current.name.clone(), ..Table::clone(table) }), at);
        let (latest, at) = self.watcher.latest(oid).map_or((current.clone(), self.watcher.at), renamed);
        let LoggedTable { relation, partition, .. } = &self.relations[&oid];
        if partition.is_some_and(|oid| [&base, &current, &latest].iter().all(|table| table.partition(oid).is_none())) {
            events.capture.request_snapshot(id, "a partition has come and gone");
        }
        let new = partition.filter(|oid| base.partition(*oid).is_none()).and_then(|oid| latest.partition(oid));
        if let (Some(new), Some(transaction)) = (new, &mut self.transaction)
            && new.xmin.wrapping_sub(transaction.xid).cast_signed() >= 0
            && !transaction.doubted.contains(&oid)
        {
            transaction.doubted.push(oid);
        }
        let mut decoder = RowDecoder::new(relation, &base, &latest, &current);
        if let (Some(decoder), Some(leaf)) = (&decoder, partition.and_then(|oid| self.relations.get(&oid)))
            && !decoder.suits_partition(relation, &leaf.relation)
        {
            events.capture.request_snapshot(id, "a partition has had another replica identity");
        }
        if latest != current && !decoder.as_ref().is_some_and(RowDecoder::is_exact) {
            decoder = RowDecoder::new(relation, &base, &latest, &latest);
            self.check_permitted(&current.name, events)?;
            match Transition::between(&current, &latest) {
                Transition::Rewrite(reason) if events.capture.will_copy(id) => events.capture.lose_track(id, &reason),
                _ => self.promote(latest, at, events)?,
            }
        }
        if decoder.is_none() && events.capture.schema(id).is_some() {
            let reason = "the log holds rows in a shape that the catalog has never shown";
            events.capture.allow_gap(id, reason)?;
            if events.capture.will_copy(id) {
                events.capture.misfit(id, Error::stop(reason))?;
            }
        }
        Ok(events.capture.schema(id).map(|schema| Binding {
            id,
            has_old_keys: decoder.as_ref().is_some_and(|decoder| decoder.has_old_keys(schema)),
            is_deferrable: self.tables[&oid].current.is_deferrable,
            schema: schema.clone(),
            decoder,
        }))
    }
}
