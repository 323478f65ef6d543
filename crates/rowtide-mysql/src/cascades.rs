//! Tracks the foreign keys whose actions change child rows with no event in the log.
//!
//! Only [`Cascades::read`] queries the server. The state stores the links, so their serde names must not change.

use crate::binlog::{RowsEvent, RowsKind, TableMap};
use crate::ddl::{self, Reference};
use crate::{Server, code, sql};
use rowtide_core::capture::{Action, ForeignKey};
use rowtide_core::{Fault, Result, TableName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// One foreign key that has an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Link {
    child: TableName,
    parent: TableName,
    /// The indexes of the parent's referenced columns. `None` while DDL leaves them in doubt.
    columns: Option<Vec<usize>>,
    /// Whether the parent is system-versioned, and so logs a delete as an update.
    versioned: bool,
    on_delete: Action,
    on_update: Action,
    /// Each column of the child, with the parent's that it refers to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    names: Vec<(String, String)>,
    /// Whether those names hold at the stream's position.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_sure: bool,
}

/// The foreign keys with actions that hold at the stream's position, sorted by their parents.
///
/// It may have too many, which costs needless reads. It must never have too few.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cascades(Vec<Link>);

impl Cascades {
    /// Reads the links through which changes can reach these tables, from any table at all.
    pub fn read(&self, server: &mut Server, tables: impl IntoIterator<Item = TableName>) -> Result<Self> {
        // From 9.6 on, MySQL logs what cascades, unless it is told to leave that to InnoDB.
        if server.variable("innodb_native_foreign_keys")?.as_deref() == Some("0") {
            return Ok(Self::default());
        }
        let mut waiting: Vec<_> = tables.into_iter().collect();
        let mut links = Vec::new();
        let mut seen = BTreeSet::new();
        let mut children = BTreeMap::new();
        // MariaDB's catalog misses a table that is being rebuilt, so these are asked for by name.
        let known: BTreeSet<_> = self.0.iter().map(|link| &link.child).collect();
        while let Some(child) = waiting.pop() {
            if !children.contains_key(&child.database) {
                children.insert(child.database.clone(), tables_with_foreign_keys(server, &child.database)?);
            }
            if (known.contains(&child) || children[&child.database].contains(&child.table))
                && seen.insert(child.clone())
            {
                for reference in references_of(server, &child)? {
                    waiting.push(reference.parent.clone());
                    let columns = places_of(server, &reference)?;
                    let versioned = is_versioned(server, &reference.parent)?;
                    links.push(Link { columns, versioned, ..Link::new(&child, reference) });
                }
            }
        }
        links.sort_by(|a: &Link, b| a.parent.cmp(&b.parent));
        Ok(Self(links))
    }

    /// The links as the capture takes them.
    pub fn foreign_keys(&self) -> Vec<ForeignKey> {
        let key = |link: &Link| ForeignKey {
            child: link.child.clone(),
            parent: link.parent.clone(),
            columns: link.names.clone(),
            is_sure: link.is_sure,
            referenced: link.columns.clone(),
            on_delete: link.on_delete,
            on_update: link.on_update,
        };
        self.0.iter().map(key).collect()
    }

    /// Adds the links that a catalog read shows and that are not known yet. The stream may not have reached them, so
    /// their columns count as unknown. Returns whether there were any.
    pub fn anticipate(&mut self, newer: &Cascades) -> bool {
        let mut any = false;
        for link in &newer.0 {
            if self.covers(link) {
                continue;
            }
            any = true;
            // A link that was saved without names still knows where the parent's columns are.
            let nameless = Link { names: Vec::new(), is_sure: false, ..link.clone() };
            match self.0.iter_mut().find(|known| **known == nameless) {
                Some(known) => known.names.clone_from(&link.names),
                None => self.insert(Link { columns: None, is_sure: false, ..link.clone() }),
            }
        }
        any
    }

    /// Adds a foreign key that a statement in the log has declared.
    pub fn add(&mut self, child: &TableName, reference: Reference) {
        self.insert(Link::new(child, reference));
    }

    fn covers(&self, link: &Link) -> bool {
        self.of_parent(&link.parent).any(|known| {
            (&known.child, known.versioned, known.on_delete, known.on_update)
                == (&link.child, link.versioned, link.on_delete, link.on_update)
                && (known.columns.is_none() || known.columns == link.columns)
                && (known.names == link.names || (known.names.is_empty() && !link.is_sure))
        })
    }

    fn insert(&mut self, link: Link) {
        if !self.covers(&link) {
            self.0.insert(self.0.partition_point(|known| known.parent <= link.parent), link);
        }
    }

    fn of_parent(&self, parent: &TableName) -> impl Iterator<Item = &Link> + use<'_> {
        let start = self.0.partition_point(|link| link.parent < *parent);
        self.0[start..self.0.partition_point(|link| link.parent <= *parent)].iter()
    }

    /// Records that DDL has changed `from`, and renamed it if `to` differs. The links under the old name stay too.
    /// Returns false if no link involves the table.
    pub fn follow(&mut self, from: &TableName, to: &TableName) -> bool {
        self.0.iter_mut().filter(|link| link.parent == *from).for_each(|link| link.columns = None);
        let rename = |name: &TableName| if name == from { to.clone() } else { name.clone() };
        let involved = self.0.iter().filter(|link| link.parent == *from || link.child == *from);
        let renamed: Vec<_> = involved
            .map(|link| Link { child: rename(&link.child), parent: rename(&link.parent), ..link.clone() })
            .collect();
        let any = !renamed.is_empty();
        renamed.into_iter().for_each(|link| self.insert(link));
        any
    }

    /// Records that DDL may have given this table's columns other names, or with no table, any table's.
    pub fn doubt_names(&mut self, table: Option<&TableName>) {
        let is_involved = |link: &&mut Link| table.is_none_or(|table| link.parent == *table || link.child == *table);
        self.0.iter_mut().filter(is_involved).for_each(|link| link.is_sure = false);
    }

    /// Records that one statement has given columns of this table new names.
    pub fn rename_columns(&mut self, table: &TableName, renamings: &[(&str, &str)]) {
        for link in &mut self.0 {
            let names = link.names.iter_mut().flat_map(|(own, parents)| [(&link.child, own), (&link.parent, parents)]);
            for (_, name) in names.filter(|(owner, _)| *owner == table) {
                if let Some((_, new)) = renamings.iter().find(|(old, _)| old.to_lowercase() == name.to_lowercase()) {
                    *name = (*new).into();
                }
            }
        }
    }

    /// These tables, and all that an unknown change to them may have reached.
    pub fn with_descendants(&self, tables: &BTreeSet<TableName>) -> BTreeSet<TableName> {
        let mut waiting = Vec::from_iter(tables);
        let mut seen = BTreeSet::new();
        while let Some(table) = waiting.pop() {
            if seen.insert(table.clone()) {
                waiting.extend(self.of_parent(table).filter(|link| link.cascades()).map(|link| &link.child));
            }
        }
        seen
    }

    /// The children whose rows this event may have changed, each with whether those are deleted.
    pub fn affected(&self, map: &TableMap, rows: &RowsEvent<'_>) -> BTreeSet<(&TableName, bool)> {
        if self.0.is_empty() || rows.kind == RowsKind::Insert || !rows.checks_foreign_keys() {
            return BTreeSet::new();
        }
        let mut children = BTreeSet::new();
        for link in self.of_parent(&map.name) {
            children.extend(link.effect(true).filter(|_| link.versioned));
            let key_changed = || link.columns.as_ref().is_none_or(|columns| rows.may_change(map, columns));
            children.extend(
                link.effect(rows.kind == RowsKind::Delete).filter(|_| rows.kind == RowsKind::Delete || key_changed()),
            );
        }
        children
    }
}

impl Link {
    fn new(child: &TableName, Reference { parent, referring, columns, on_delete, on_update }: Reference) -> Self {
        let is_sure = !referring.is_empty() && referring.len() == columns.len();
        let names = referring.into_iter().zip(columns).filter(|_| is_sure).collect();
        Self { child: child.clone(), parent, columns: None, versioned: false, on_delete, on_update, names, is_sure }
    }

    fn cascades(&self) -> bool {
        self.effect(true).or(self.effect(false)).is_some()
    }

    /// The child, and whether its rows are deleted, when a parent row is `deleted` or has its key changed.
    fn effect(&self, deleted: bool) -> Option<(&TableName, bool)> {
        Action::deletes(self.on_delete, self.on_update, deleted).map(|deletes| (&self.child, deletes))
    }
}

fn tables_with_foreign_keys(server: &mut Server, database: &str) -> Result<BTreeSet<String>> {
    let records = server.connection.query(format!(
        "SELECT DISTINCT TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE \
         WHERE TABLE_SCHEMA = {} AND REFERENCED_TABLE_NAME IS NOT NULL",
        sql::string(database)
    ))?;
    Ok(records.iter().map(|record| record.text(0)).collect())
}

/// MariaDB's catalog hides the actions from an account that may only SELECT, but this statement shows them.
fn references_of(server: &mut Server, child: &TableName) -> Result<Vec<Reference>> {
    match server.connection.first(format!("SHOW CREATE TABLE {}", sql::table(child))) {
        Ok(record) => Ok(ddl::references_in(&record.text(1), &child.database, &server.dialect)),
        // It was dropped meanwhile, and the stream will come to that.
        Err(error) if matches!(error.code, Some(code::NO_TABLE | code::NO_DATABASE)) => Ok(Vec::new()),
        Err(error) if error.fault == Fault::Setup => {
            log::warn!("what cascades through {child} cannot be followed: {}", server.lacks_select(error, child));
            Ok(Vec::new())
        }
        Err(error) => Err(error),
    }
}

fn is_versioned(server: &mut Server, table: &TableName) -> Result<bool> {
    let database = sql::string(&table.database);
    let name = sql::string(&table.table);
    let query = format!(
        "SELECT TABLE_TYPE FROM information_schema.TABLES WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name}"
    );
    Ok(server.dialect.mariadb && server.connection.first(query)?.text(0) == "SYSTEM VERSIONED")
}

fn places_of(server: &mut Server, reference: &Reference) -> Result<Option<Vec<usize>>> {
    let records = server.connection.query(format!(
        "SELECT COLUMN_NAME, ORDINAL_POSITION FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}",
        sql::string(&reference.parent.database),
        sql::string(&reference.parent.table)
    ))?;
    let place = |name: &String| {
        records
            .iter()
            .find(|record| record.text(0).to_lowercase() == name.to_lowercase())?
            .number::<usize>(1)?
            .checked_sub(1)
    };
    Ok(reference.columns.iter().map(place).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{events, seed};

    fn name(table: &str) -> TableName {
        TableName::new("f", table)
    }

    /// Each link is a child, its parent, and the action on delete.
    fn cascades(links: &[(&str, &str, Action)]) -> Cascades {
        let mut cascades = Cascades::default();
        for &(child, parent, on_delete) in links {
            let reference = Reference {
                parent: name(parent),
                referring: Vec::new(),
                columns: Vec::new(),
                on_delete,
                on_update: Action::Restrict,
            };
            cascades.add(&name(child), reference);
        }
        cascades
    }

    #[test]
    fn a_delete_reaches_the_children_of_its_table() {
        let cascades = cascades(&[
            ("deleted", "hosts", Action::Cascade),
            ("nulled", "hosts", Action::Set),
            ("untouched", "nulled", Action::Cascade),
        ]);
        let delete_from_hosts = seed("rows/mariadb-07");
        let (mariadb, events) = events(&delete_from_hosts);
        let map = TableMap::parse(&events[0].body[6..], mariadb).unwrap();
        let rows = RowsEvent::parse(&events[1]).unwrap().unwrap();
        assert_eq!(cascades.affected(&map, &rows), [(&name("deleted"), true), (&name("nulled"), false)].into());
    }

    #[test]
    fn links_follow_a_renamed_parent() {
        let mut cascades = cascades(&[("child", "old", Action::Cascade)]);
        assert!(!cascades.follow(&name("other"), &name("other")));
        assert!(cascades.follow(&name("old"), &name("new")));
        assert_eq!(cascades.with_descendants(&[name("new")].into()), [name("child"), name("new")].into());
    }
}
