//! Keeps each table's filter and embeds bound to the schemas that hold at the stream's position.
//!
//! A table with embeds is a *root*. The tables that it embeds are followed like any other, whether or not they are sent.

use super::marks::Marks;
use super::table::{Check, Pass, Table};
use super::{Capture, TableId, Task};
use crate::guard::{ColumnSource, Migration};
use crate::view::{Binder, Condition, EmbedRule, Querier, ViewRules};
use crate::{Column, Error, Fault, Key, Result, Schema, TableName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// What a sync with `--where`, `--embed` or `--merge` brings along.
pub struct Viewing {
    /// What the user has said of single tables.
    pub rules: Box<dyn ViewRules>,
    /// Whether a table's own rows are sent. Any other is only embedded.
    pub sends: Box<dyn Fn(&TableName) -> bool>,
    /// A connection of the capture's own.
    pub querier: Box<dyn Querier>,
}

pub(super) struct Views {
    pub viewing: Viewing,
    /// The tables whose views must be worked out again.
    stale: BTreeSet<TableId>,
    /// Those with a problem, which a read of the catalog may yet resolve.
    doubtful: BTreeSet<TableId>,
    /// For each embedded table, the roots whose rules name it.
    roots: BTreeMap<TableName, BTreeSet<TableId>>,
    /// Whether the last session may have sent rows past its checkpoint.
    pub has_crashed: bool,
    /// How many of the outbox's first steps have been sifted.
    pub sifted: usize,
    pub failure: Option<Error>,
}

/// What a checkpoint holds of a table's view.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedView {
    /// All that its rows depend on beside its own columns. If that changes, so may any row.
    pub(super) fingerprint: Option<String>,
    /// The map of the key index that has the keys within its filter, if the log does not show those.
    pub(super) members: Option<u32>,
    /// The map that has the join columns with these ids, if the log does not show their old values.
    pub(super) joins: Option<(u32, Vec<u32>)>,
    pub(super) marks: Marks,
    /// Keys that the target may have against its filter, and whose rows have yet to be read.
    pub(super) strays: BTreeSet<Key>,
    /// For a root that is also embedded: the keys that are read for a change which the log has not shown.
    pub(super) unlogged: BTreeSet<Key>,
    /// Whether it has been only embedded, so that the target lacks its changes.
    pub(super) was_hidden: bool,
}

/// A table's view in this session.
#[derive(Default)]
pub(super) struct TableView {
    pub is_hidden: bool,
    pub condition: Option<Condition>,
    /// Why its condition or its embeds do not fit.
    problem: Option<Error>,
    /// Whether its view is another than its rows were sent under, so that it needs a new generation.
    is_outdated: bool,
    /// The schema with its view.
    pub bound: Option<Arc<Schema>>,
    /// The tables that it embeds.
    embedded: Vec<TableName>,
    /// Where it is embedded: the root, the number of the path there, and the places of its join columns.
    pub uses: Vec<(TableId, usize, Vec<usize>)>,
}

impl TableView {
    /// Whether the table can be read and sent as its rules have it. If not, a snapshot will make up for that.
    pub fn is_usable(&self) -> bool {
        self.problem.is_none() && !self.is_outdated
    }

    /// For a root: the schema of its documents.
    pub fn document(&self) -> Option<&Arc<Schema>> {
        self.bound.as_ref().filter(|bound| !bound.embeds().is_empty())
    }
}

impl Table {
    /// Whether its changes pass as they are, and mean nothing to others.
    pub(super) fn is_plain(&self) -> bool {
        !self.view.is_hidden && self.view.is_usable() && self.view.bound.is_none() && !self.is_embedded()
    }

    /// Whether documents depend on its rows, or will again.
    pub(super) fn is_embedded(&self) -> bool {
        !self.view.uses.is_empty() || self.saved.view.joins.is_some()
    }
}

fn fingerprint(bound: &Schema) -> String {
    let compared = bound.traits.view.iter().flat_map(|view| &view.compared);
    let of_column = |column: &Column| {
        let collation =
            column.kind.collation().map(|collation| collation.name()).or(column.traits.collation.as_deref());
        format!("{}:{}", column.id, collation.unwrap_or_default())
    };
    let embeds = bound.embeds().iter().map(|embed| {
        let (generation, revision) = embed.schema.age();
        let outer = Vec::from_iter(embed.outer.iter().map(|place| of_column(&bound.columns[*place])));
        let nested = fingerprint(&embed.schema);
        format!("({generation}.{revision} {outer:?} {:?} {} {nested})", embed.inner, embed.is_many)
    });
    format!("[{}]", Vec::from_iter(compared.map(of_column).chain(embeds)).join(" "))
}

impl Capture {
    /// Has filters and embeds applied, if there are any. Call it before anything else. `is_last` is as in the progress.
    pub fn set_viewing(&mut self, viewing: Option<Viewing>, is_last: bool) {
        let Some(viewing) = viewing else {
            // Nothing would keep the maps true.
            let kept = |view: &SavedView| SavedView { was_hidden: view.was_hidden, ..SavedView::default() };
            return self.tables.iter_mut().for_each(|table| table.saved.view = kept(&table.saved.view));
        };
        self.views = Some(Views {
            viewing,
            stale: self.ids.values().copied().collect(),
            doubtful: BTreeSet::new(),
            roots: BTreeMap::new(),
            has_crashed: !is_last,
            sifted: 0,
            failure: None,
        });
    }

    /// Call it before the table's schema changes or goes, since what has been read is sifted under the present one.
    pub(super) fn leave_view(&mut self, id: TableId) {
        self.sift_all();
        self.outdate_view(id);
    }

    /// Has the table's view worked out again, and those of the roots that embed it.
    pub(super) fn outdate_view(&mut self, id: TableId) {
        let Some(views) = &mut self.views else { return };
        let roots = Vec::from_iter(views.roots.get(&self.tables[id.0].saved.name).into_iter().flatten().copied());
        views.stale.insert(id);
        views.stale.extend(&roots);
        for root in roots.into_iter().filter(|root| *root != id) {
            if self.tables[root.0].unfit.is_some() {
                self.recheck(root);
            }
        }
    }

    /// Works out the views that are out of date.
    pub(super) fn refresh_views(&mut self) {
        let Some(views) = self.views.as_mut().filter(|views| !views.stale.is_empty()) else { return };
        let mut ids = std::mem::take(&mut views.stale);
        let outcome = (|| {
            for id in ids.clone() {
                self.bind_view(id)?;
                ids.extend(self.tables[id.0].view.embedded.iter().filter_map(|name| self.find(name)));
            }
            ids.iter().for_each(|id| self.set_uses(*id));
            ids.into_iter().try_for_each(|id| self.provide_maps(id))
        })();
        self.keep_failure(outcome);
    }

    /// The session must end, and save nothing more: the changes that were being sifted are lost.
    pub(super) fn keep_failure(&mut self, outcome: Result<()>) {
        if let (Err(error), Some(views)) = (outcome, &mut self.views) {
            let fault = if error.fault == Fault::Retry { Fault::StartOver } else { error.fault };
            views.failure.get_or_insert(error.into_fault(fault));
        }
    }

    fn bind_view(&mut self, id: TableId) -> Result<()> {
        let Some(Views { viewing, roots, doubtful, .. }) = &mut self.views else { return Ok(()) };
        let table = &self.tables[id.0];
        let name = &table.saved.name;
        let rules = if (viewing.sends)(name) { viewing.rules.embeds(name) } else { Vec::new() };
        let mut view = TableView {
            is_hidden: !(viewing.sends)(name),
            embedded: EmbedRule::tables(&rules),
            ..TableView::default()
        };
        view.embedded.iter().for_each(|embedded| _ = roots.entry(embedded.clone()).or_default().insert(id));
        if let Some(schema) = table.saved.schema.as_deref().filter(|_| !view.is_hidden) {
            view.condition = Condition::parse(&viewing.rules.conditions(name), schema).unwrap_or_default();
            let schema_of =
                |name: &TableName| Some(Schema::clone(self.tables[self.ids.get(name)?.0].readable_schema()?));
            match (Binder { rules: &*viewing.rules, querier: &mut *viewing.querier, schema_of: &schema_of })
                .bind(schema)
            {
                Ok(bound) => view.bound = bound.traits.view.is_some().then(|| Arc::new(bound)),
                Err(error) if error.fault == Fault::Setup => view.problem = Some(error),
                Err(error) => return Err(error),
            }
        }
        let now = view.bound.as_deref().map(fingerprint);
        let table = &mut self.tables[id.0];
        let saved = &mut table.saved.view;
        saved.was_hidden |= view.is_hidden && table.saved.schema.is_some();
        view.is_outdated = saved.fingerprint.is_some() && saved.fingerprint != now;
        saved.fingerprint = saved.fingerprint.take().or(now);
        table.view = view;
        if !table.view.is_usable() {
            doubtful.insert(id);
            self.invalidate_chunks(id);
        }
        Ok(())
    }

    /// Like [`Capture::request_row`], for a row that the target is known to have wrong. Outside a filter, it is deleted.
    pub fn repair_row(&mut self, id: TableId, key: Key) {
        self.refresh_views();
        let table = &mut self.tables[id.0];
        if table.view.condition.is_some() && !table.is_keyless() {
            table.saved.view.strays.insert(key.clone());
        }
        self.request_row(id, key);
    }

    /// Takes a snapshot soon, or warns if none may be taken.
    pub(super) fn doubt_rows(&mut self, id: TableId, reason: &str) {
        if self.will_copy(id) { self.queue_snapshot(id, reason, false) } else { self.warn_of_difference(id, reason) }
    }

    fn roots_of(&self, id: TableId) -> Vec<TableId> {
        let name = self.name(id);
        let roots = self.views.iter().flat_map(|views| views.roots.get(name)).flatten().copied();
        roots.filter(|root| self.tables[root.0].view.embedded.contains(name)).collect()
    }

    fn set_uses(&mut self, id: TableId) {
        let mut uses = Vec::new();
        for root in self.roots_of(id) {
            let paths = self.tables[root.0].view.bound.iter().flat_map(|bound| bound.embed_paths());
            let ends = paths.enumerate().filter_map(|(number, path)| Some((number, *path.last()?)));
            let ends = ends.filter(|(_, embed)| embed.schema.name == *self.name(id));
            uses.extend(ends.map(|(number, embed)| (root, number, embed.inner.clone())));
        }
        self.tables[id.0].view.uses = uses;
    }

    /// Gives the table the maps that it needs, and has them filled by a snapshot.
    fn provide_maps(&mut self, id: TableId) -> Result<()> {
        let is_embedded = !self.roots_of(id).is_empty();
        let may_fill = self.will_copy(id) || self.is_empty(id);
        let table = &mut self.tables[id.0];
        let (Some(views), Some(index), Some(schema)) = (&mut self.views, &mut self.index, &table.saved.schema) else {
            return Ok(());
        };
        let is_beside_key = |place: &usize| !schema.key.is_empty() && !schema.is_key(*place);
        let column_id = |place: usize| schema.columns[place].id;
        let joined = table.view.uses.iter().flat_map(|(_, _, places)| places.iter().copied());
        let joined = Vec::from_iter(BTreeSet::from_iter(joined.filter(is_beside_key).map(column_id)));
        let is_filtered = table
            .view
            .condition
            .iter()
            .flat_map(Condition::columns)
            .any(|column| schema.position(&column.name).is_some_and(|place| is_beside_key(&place)));
        let saved = &mut table.saved.view;
        saved.members.take_if(|_| !is_filtered && table.view.problem.is_none());
        saved.joins.take_if(|(_, held)| !is_embedded || !joined.iter().all(|id| held.contains(id)));
        let lacks_members = is_filtered && saved.members.is_none();
        let lacks_joins = !joined.is_empty() && saved.joins.is_none();
        if !(lacks_members || lacks_joins) || !may_fill {
            return Ok(());
        }
        // Cascades and documents are read by key, which shows no old row.
        let is_read_by_key = table.layout.is_some() || table.view.document().is_some();
        if !is_read_by_key && views.viewing.querier.logs_old_rows(&schema.name)? {
            return Ok(());
        }
        saved.members = saved.members.or(lacks_members.then(|| index.new_maps(1)));
        saved.joins = saved.joins.take().or(lacks_joins.then(|| (index.new_maps(1), joined)));
        if !self.is_empty(id) {
            self.queue_snapshot(id, "the key index lacks what its --where or --embed needs", false);
        }
        Ok(())
    }

    /// Copies each table whose view has changed, and pauses those whose rules do not fit what the catalog has confirmed.
    pub(super) fn review_views(&mut self) -> Result<()> {
        self.refresh_views();
        let Some(views) = &mut self.views else { return Ok(()) };
        for id in std::mem::take(&mut views.doubtful) {
            let table = &self.tables[id.0];
            if table.view.is_usable() || !table.saved.readable {
                continue;
            }
            let Some(problem) = table.view.problem.clone() else {
                self.renew_view(id)?;
                continue;
            };
            let involved = Vec::from_iter(table.view.embedded.iter().filter_map(|name| self.find(name)).chain([id]));
            let is_pending = |id: &&TableId| {
                let table = &self.tables[id.0];
                !matches!(table.check, Check::Done) || (!table.saved.readable && table.unfit.is_none())
            };
            let pending = Vec::from_iter(involved.iter().filter(is_pending));
            if pending.is_empty() {
                self.refuse(id, problem)?;
                continue;
            }
            // A run with `--once` cannot leave their schemas to the next.
            for other in pending {
                self.tables[other.0].saved.make_request_due();
                self.unsettled.insert(*other);
            }
            self.views.iter_mut().for_each(|views| _ = views.doubtful.insert(id));
        }
        self.refresh_views();
        Ok(())
    }

    fn renew_view(&mut self, id: TableId) -> Result<()> {
        let reason = "a column that it is filtered by, or a table that it embeds, has changed";
        self.allow_gap(id, reason)?;
        self.outdate_view(id);
        if !self.will_copy(id) {
            self.tables[id.0].saved.view.fingerprint = None;
            return Ok(());
        }
        // Its cause may lie before the end of a run with `--once`.
        self.retry(id, reason)
    }

    /// Whether the table can be read as its rules have it.
    pub(super) fn has_view(&self, id: TableId) -> bool {
        self.tables[id.0].view.is_usable()
    }

    /// Whether a table that it embeds has a snapshot to come, whose end would call for another of this one.
    pub(super) fn awaits_embedded(&self, id: TableId) -> bool {
        let embedded = self.tables[id.0].view.embedded.iter().filter_map(|name| self.find(name));
        embedded
            .filter(|other| *other != id)
            .map(|other| &self.tables[other.0])
            .any(|table| table.saved.sending_copy().is_some() || (table.saved.request.is_some() && !table.is_late()))
    }

    /// Reports that any row of the table may have changed, and so any document that embeds it.
    pub(super) fn doubt_documents(&mut self, id: TableId, is_due: bool) {
        let reason = format!("{}, which it embeds, was emptied or copied", self.name(id));
        for root in self.roots_of(id).into_iter().filter(|root| *root != id) {
            if !self.is_empty(root) {
                self.doubt_rows(root, &reason);
            }
            if is_due {
                let table = &mut self.tables[root.0];
                table.saved.make_request_due();
                table.noted_snapshots = table.pending_snapshots();
            }
        }
    }

    /// Whether nothing would come of reading the table's rows.
    pub(super) fn is_read_in_vain(&self, id: TableId) -> bool {
        let table = &self.tables[id.0];
        table.view.is_hidden && table.saved.view.joins.is_none() && table.layout.is_none() && !table.is_keyless()
    }

    /// The schema by which a job reads the table. Rows that only serve the index are read as they are.
    pub(super) fn job_schema(&self, id: TableId, task: &Task) -> Option<Arc<Schema>> {
        let table = &self.tables[id.0];
        let is_silent = table.saved.copy.as_ref().is_some_and(|copy| copy.pass != Pass::Copy);
        let is_by_key = matches!(task, Task::Keys(_));
        let is_viewed = (is_by_key || !is_silent) && !table.is_keyless();
        let Some(bound) = table.view.bound.as_ref().filter(|_| is_viewed) else { return self.schema(id).cloned() };
        // The index needs all rows. And a row that is read by key must show that it has left, unless another read follows.
        let needs_all = table.layout.is_some()
            || table.saved.view.joins.is_some()
            || (is_by_key && (table.view.document().is_none() || !table.view.uses.is_empty()));
        Some(if needs_all { Arc::new(bound.with_view(|view| view.predicate = None)) } else { bound.clone() })
    }

    /// Call it before a shard takes `next` as a revision. Its merged table cannot change the rows of one shard alone.
    pub(super) fn revise_shard(&mut self, id: TableId, next: &Schema) {
        let is_shard = self.views.as_ref().is_some_and(|views| views.viewing.rules.is_shard(&next.name));
        let Some(known) = self.tables[id.0].saved.schema.clone().filter(|_| is_shard && !self.is_empty(id)) else {
            return;
        };
        let migration = Migration::between(&known, next);
        let changes_rows = |(column, source): &(&Column, ColumnSource<'_>)| {
            source.earlier().map_or(column.fill.is_some(), |earlier| !earlier.is_named(&column.name))
        };
        if !migration.dropped.is_empty() || migration.columns.iter().any(changes_rows) {
            self.doubt_rows(id, "it is merged, and a column has been dropped, renamed, or added with a default");
        }
    }
}
