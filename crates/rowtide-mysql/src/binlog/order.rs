//! Checks whether a promoted replica has writes of its own among the transactions that were already read.
//!
//! The replica sends whatever we lack, however old. Such a write would then pass for newer than those that overwrote
//! it.

use super::{Begin, GtidSet, Listener, Loss, Position, Query, RowsEvent, TableMap};
use crate::Dialect;
use crate::catalog::SYSTEM_DATABASES;
use crate::ddl::Statement;
use rowtide_core::Result;
use std::sync::Arc;

/// Looks for an unread write that comes before one that was read. It must be fed a log with nothing left out.
pub(super) struct OrderCheck<'a> {
    read: &'a GtidSet,
    dialect: Arc<Dialect>,
    is_in_unread: bool,
    has_unread_write: bool,
    pub is_violated: bool,
}

impl<'a> OrderCheck<'a> {
    pub fn new(read: &'a GtidSet, dialect: Arc<Dialect>) -> Self {
        Self { read, dialect, is_in_unread: false, has_unread_write: false, is_violated: false }
    }

    fn note_write(&mut self) {
        self.has_unread_write |= self.is_in_unread;
        self.is_violated |= self.has_unread_write && !self.is_in_unread;
    }
}

impl Listener for OrderCheck<'_> {
    fn begin(&mut self, begin: Begin<'_>) {
        let gtid = begin.gtid.as_deref().and_then(GtidSet::parse);
        self.is_in_unread = gtid.is_some_and(|gtid| !self.read.contains(&gtid));
    }

    fn rows(&mut self, _: &Position, map: &Arc<TableMap>, _: &RowsEvent<'_>, _: bool) -> Result<()> {
        if !SYSTEM_DATABASES.contains(&map.name.database.as_str()) {
            self.note_write();
        }
        Ok(())
    }

    fn statement(&mut self, _: &Position, query: &Query<'_>) -> Result<()> {
        let statement = Statement::parse(&String::from_utf8_lossy(&query.text), &query.session(&self.dialect));
        if !matches!(statement, Statement::Harmless | Statement::Grant) {
            self.note_write();
        }
        Ok(())
    }

    fn loss(&mut self, _: Loss<'_>) -> Result<()> {
        self.note_write();
        Ok(())
    }
}
