//! The foreign keys whose actions change rows with no event in the log, and what each table must index for them.

use super::{Capture, TableId};
use crate::{Column, ColumnType, Encoding, Schema, TableName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// What a foreign key does to child rows when their parent row is deleted, or its key changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// RESTRICT or NO ACTION: child rows never change.
    Restrict,
    /// Child rows are deleted with their parent, or take its new key.
    Cascade,
    /// SET NULL or SET DEFAULT: child rows stay, and their referring columns change.
    Set,
}

impl Action {
    /// What [`ForeignKey::deletes`] says of a key with these two actions.
    pub fn deletes(on_delete: Self, on_update: Self, deleted: bool) -> Option<bool> {
        let action = if deleted { on_delete } else { on_update };
        (action != Self::Restrict).then_some(deleted && action == Self::Cascade)
    }
}

/// A foreign key that has an action. One too many costs needless reads, and one too few leaves rows stale.
#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    /// The table that has it.
    pub child: TableName,
    /// The table that it refers to.
    pub parent: TableName,
    /// Each column of the child, with the parent's that it refers to. It is empty if they are not known.
    pub columns: Vec<(String, String)>,
    /// Whether those names are sure to hold at the stream's position. If not, they only say what to index.
    pub is_sure: bool,
    /// The places of the parent's columns, if those are sure even where the names are not.
    pub referenced: Option<Vec<usize>>,
    /// What a delete of the parent row does.
    pub on_delete: Action,
    /// What a change to the parent's referenced columns does.
    pub on_update: Action,
}

impl ForeignKey {
    /// Whether a child row is deleted when its parent is `deleted` or has its key changed. `None` if it stays as it is.
    pub fn deletes(&self, deleted: bool) -> Option<bool> {
        Action::deletes(self.on_delete, self.on_update, deleted)
    }

    pub(super) fn places(&self, schema: &Schema, name: impl Fn(&(String, String)) -> &String) -> Option<Vec<usize>> {
        let places = self.columns.iter().map(|pair| schema.position(name(pair))).collect::<Option<Vec<_>>>();
        places.filter(|places| !places.is_empty())
    }
}

#[derive(Default)]
pub(super) struct ForeignKeys {
    all: Vec<ForeignKey>,
    by_child: BTreeMap<TableName, Vec<usize>>,
    by_parent: BTreeMap<TableName, Vec<usize>>,
    /// Rises whenever a [`Link`] may have changed.
    epoch: u64,
}

impl ForeignKeys {
    pub fn new(all: Vec<ForeignKey>) -> Self {
        let mut keys = Self::default();
        for (place, key) in all.iter().enumerate() {
            keys.by_child.entry(key.child.clone()).or_default().push(place);
            keys.by_parent.entry(key.parent.clone()).or_default().push(place);
        }
        Self { all, ..keys }
    }

    /// Notes that a table's schema or layout has changed.
    pub fn touch(&mut self) {
        self.epoch += 1;
    }

    pub fn of_child(&self, table: &TableName) -> impl Iterator<Item = &ForeignKey> {
        self.by_child.get(table).into_iter().flatten().map(|place| &self.all[*place])
    }

    pub fn of_parent(&self, table: &TableName) -> impl Iterator<Item = &ForeignKey> {
        self.by_parent.get(table).into_iter().flatten().map(|place| &self.all[*place])
    }
}

/// What the index holds of each row of one table.
#[derive(Debug)]
pub(super) struct Layout {
    /// The places of the columns whose values are held, each group as one hash.
    pub sets: Vec<Vec<usize>>,
    /// Rows are found by this many of the sets. The others are what the table's own children refer to.
    pub searchable: usize,
    /// The set that is a key which only the user vouches for.
    pub named_key: Option<usize>,
    /// Whether each column's own value is held too. Empty unless the format needs a changed row's old image.
    pub held_columns: Vec<bool>,
}

/// A [`Layout`] as the state holds it, with a [`label`] for each column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    sets: Vec<Vec<String>>,
    searchable: usize,
    named_key: Option<usize>,
    holds_rows: bool,
}

/// It stays the same for as long as the column's values hash the same.
fn label(column: &Column) -> String {
    format!("{} {}", column.id, column.kind.collation().map_or("", |collation| collation.name()))
}

impl Shape {
    fn covers(&self, other: &Shape) -> bool {
        let named = |shape: &Shape| shape.named_key.and_then(|set| shape.sets.get(set).cloned());
        let has = |(place, set)| {
            self.sets
                .iter()
                .take(if place < other.searchable { self.searchable } else { usize::MAX })
                .any(|own| own == set)
        };
        self.holds_rows == other.holds_rows && named(self) == named(other) && other.sets.iter().enumerate().all(has)
    }
}

/// A table's part of the index. The state holds this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedLinks {
    /// The first of its [`SavedLinks::MAPS`] maps: its rows, those that wait to be read, and the queue of those.
    pub map: u32,
    /// The layout that the entries have.
    pub shape: Shape,
    /// Whether every row is there.
    pub is_complete: bool,
    /// Whether the pass that is under way will leave it complete.
    pub is_filling: bool,
    /// Marks the entries that were put since the last pass began.
    pub pass: u8,
    /// The number of the queue's first page.
    pub head: u64,
    /// The number of its next page.
    pub tail: u64,
    /// Since when a pass is owed that looks for changed rows, by the source's clock.
    pub rescan_since_ms: Option<u64>,
}

impl SavedLinks {
    pub(super) const MAPS: u32 = 3;
}

/// A foreign key as it leads from a parent's rows to those of its child.
pub(super) struct Link {
    pub key: ForeignKey,
    /// The places of the referenced columns, if those are sure.
    pub referenced: Option<Vec<usize>>,
    /// The child, with the set by which its rows are found. `None` if they cannot be.
    pub child: Option<(TableId, usize)>,
}

/// Whether the cells of these types are the same for values that a foreign key takes as equal, collations apart.
fn are_comparable(a: &ColumnType, b: &ColumnType) -> bool {
    match (a, b) {
        (ColumnType::Int { .. }, ColumnType::Int { .. }) => true,
        // These are matched by their numbers, or have two zeros.
        (ColumnType::Enum { .. } | ColumnType::Set { .. }, _) => a == b,
        (ColumnType::Float | ColumnType::Double, _) => false,
        (ColumnType::VarBinary(_), ColumnType::VarBinary(_)) => true,
        _ if a.encoding() == Encoding::Text && a.collation().is_some() => a.collation() == b.collation(),
        _ => a == b,
    }
}

impl Capture {
    /// Takes the foreign keys that hold at the stream's position, and that can reach a followed table.
    pub fn set_foreign_keys(&mut self, keys: Vec<ForeignKey>) {
        if keys == self.foreign_keys.all {
            return;
        }
        let old = std::mem::replace(&mut self.foreign_keys, ForeignKeys::new(keys));
        self.foreign_keys.epoch = old.epoch + 1;
        let children = old.by_child.keys().chain(self.foreign_keys.by_child.keys());
        let ids: BTreeSet<_> = children.filter_map(|name| self.find(name)).collect();
        ids.into_iter().for_each(|id| self.lay_out(id));
    }

    /// What the table must index for the foreign keys that hold now.
    fn shape_of(&self, schema: &Schema) -> Option<Shape> {
        let has_keys = !schema.key.is_empty() || self.options.row_keys;
        self.index.as_ref().filter(|_| has_keys)?;
        let referring = self.foreign_keys.of_child(&schema.name).filter_map(|key| key.places(schema, |pair| &pair.0));
        let mut sets = Vec::from_iter(BTreeSet::from_iter(referring));
        let is_child = !sets.is_empty();
        let named_key = (!schema.traits.named_key.is_empty()).then_some(sets.len());
        sets.extend(named_key.map(|_| schema.key.iter().map(|part| part.column).collect()));
        let searchable = sets.len();
        let referenced = self.foreign_keys.of_parent(&schema.name).filter_map(|key| key.places(schema, |pair| &pair.1));
        for set in BTreeSet::from_iter(referenced.filter(|_| is_child)) {
            if !set.iter().all(|place| schema.is_key(*place)) && !sets.contains(&set) {
                sets.push(set);
            }
        }
        let sets = sets.iter().map(|set| set.iter().map(|place| label(&schema.columns[*place])).collect()).collect();
        (searchable > 0).then_some(Shape {
            sets,
            searchable,
            named_key,
            holds_rows: is_child && self.options.foreign_format,
        })
    }

    /// `None` if the schema lacks one of the shape's columns.
    fn layout_of(&self, shape: &Shape, schema: &Schema) -> Option<Layout> {
        let place = |wanted: &String| schema.columns.iter().position(|column| label(column) == *wanted);
        let holds = |column| !(self.rules.hides)(&schema.name, column);
        Some(Layout {
            sets: shape.sets.iter().map(|set| set.iter().map(place).collect()).collect::<Option<_>>()?,
            searchable: shape.searchable,
            named_key: shape.named_key,
            held_columns: schema.columns.iter().filter(|_| shape.holds_rows).map(holds).collect(),
        })
    }

    /// Works out what the table must index. Unless its part of the index has all that, it begins anew.
    pub(super) fn lay_out(&mut self, id: TableId) {
        self.foreign_keys.touch();
        self.outdate_view(id);
        let table = &self.tables[id.0];
        let Some(schema) = table.saved.schema.clone() else { return };
        let wanted = self.shape_of(&schema);
        let is_owed = table.owes_cascades();
        let is_due = table.has_cascades_due() || table.saved.copy.is_some();
        let held = table.saved.links.as_ref().map(|links| &links.shape).filter(|held| held.searchable > 0);
        let kept = held.filter(|held| wanted.as_ref().map_or(is_owed, |wanted| held.covers(wanted)));
        if let Some(layout) = kept.and_then(|held| self.layout_of(held, &schema)) {
            self.tables[id.0].layout = Some(Arc::new(layout));
            return;
        }
        self.tables[id.0].layout = wanted.as_ref().and_then(|shape| self.layout_of(shape, &schema)).map(Arc::new);
        if is_owed {
            self.note_lost_cascade(id, "its part of the key index begins anew while a cascade is being followed");
            if is_due {
                self.tables[id.0].saved.make_request_due();
            }
        }
        if wanted.is_some() || self.tables[id.0].saved.links.is_some() {
            self.renew_links(id, wanted);
        }
    }

    /// Gives the table an empty part of the index, or with no shape, none.
    pub(super) fn renew_links(&mut self, id: TableId, shape: Option<Shape>) {
        self.drop_silent_pass(id);
        self.chunks.retain(|chunk| chunk.table != id || !chunk.is_cascade);
        let is_complete = self.is_empty(id);
        let table = &mut self.tables[id.0];
        // What was noted of its cascades is left to whatever has made this necessary.
        if table.saved.links.as_ref().is_some_and(|links| links.head < table.queue.noted) {
            table.noted_snapshots = super::table::ALL_PENDING;
        }
        table.queue = Default::default();
        table.saved.links = self.index.as_mut().zip(shape).map(|(index, shape)| SavedLinks {
            map: index.new_maps(SavedLinks::MAPS),
            shape,
            is_complete,
            ..SavedLinks::default()
        });
        self.unsettled.insert(id);
    }

    /// The same, under the shape that it has.
    pub(super) fn clear_links(&mut self, id: TableId) {
        self.renew_links(id, self.tables[id.0].saved.links.as_ref().map(|links| links.shape.clone()));
    }

    /// The foreign keys that refer to this table.
    #[inline]
    pub(super) fn links_of(&mut self, id: TableId) -> &Arc<[Link]> {
        if self.tables[id.0].links_epoch != Some(self.foreign_keys.epoch) {
            let links = self
                .foreign_keys
                .of_parent(self.name(id))
                .filter(|key| !self.is_void(key))
                .map(|key| self.link(id, key))
                .collect();
            self.tables[id.0].links = links;
            self.tables[id.0].links_epoch = Some(self.foreign_keys.epoch);
        }
        &self.tables[id.0].links
    }

    /// Whether the child lacks its columns, as before the statement that adds them. Nothing can cascade through it then.
    pub(super) fn is_void(&self, key: &ForeignKey) -> bool {
        let child = self.find(&key.child).and_then(|id| self.schema(id));
        !key.columns.is_empty() && child.is_some_and(|schema| key.places(schema, |pair| &pair.0).is_none())
    }

    fn link(&self, id: TableId, key: &ForeignKey) -> Link {
        let parent = self.tables[id.0].saved.schema.as_deref().filter(|_| key.is_sure);
        let referenced = parent.and_then(|schema| key.places(schema, |pair| &pair.1));
        let child = || {
            let child = self.find(&key.child)?;
            let table = &self.tables[child.0];
            let schema = table.saved.schema.as_deref()?;
            let places = key.places(schema, |pair| &pair.0)?;
            let mut pairs = places.iter().zip(referenced.as_ref()?);
            let parent = parent?;
            let is_comparable =
                pairs.all(|(ours, theirs)| are_comparable(&schema.columns[*ours].kind, &parent.columns[*theirs].kind));
            let set = table.layout.as_ref()?.sets.iter().position(|set| *set == places)?;
            is_comparable.then_some((child, set))
        };
        Link { key: key.clone(), child: child(), referenced: referenced.or(key.referenced.clone()) }
    }
}
