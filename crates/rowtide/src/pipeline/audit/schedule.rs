//! Decides which table the audit takes next, and how long it rests. It does no I/O, and is told the time.

use super::DEFAULT_AUDIT_PERIOD;
use crate::api::AuditCursor;
use crate::api::TableAudit;
use rowtide_core::capture::SavedTable;
use rowtide_core::{Schema, TableName};
use std::collections::BTreeMap;
use std::time::Duration;

/// A table that has had no pass waits this long into a session, so that short runs pay nothing.
const FIRST_DELAY: Duration = Duration::from_secs(300);
/// One that is urgent waits this long, which lets servers settle after a failure.
const URGENT_DELAY: Duration = Duration::from_secs(10);
/// At the default period, it rests this many times as long as it has worked.
const REST_FACTOR: f64 = 99.0;

pub(super) struct Schedule {
    tables: BTreeMap<TableName, TableAudit>,
    period: Duration,
}

fn make_urgent(audit: &mut TableAudit) {
    audit.is_urgent = true;
    audit.must_repeat = audit.cursor.is_some();
}

impl Schedule {
    pub fn new(saved: &[TableAudit], period: Duration, all_are_urgent: bool) -> Self {
        let mut tables: BTreeMap<_, _> = saved.iter().map(|audit| (audit.name.clone(), audit.clone())).collect();
        tables.values_mut().filter(|_| all_are_urgent).for_each(make_urgent);
        Self { tables, period }
    }

    pub fn tables(&self) -> Vec<TableAudit> {
        self.tables.values().cloned().collect()
    }

    pub fn table(&mut self, name: &TableName) -> &mut TableAudit {
        self.tables.entry(name.clone()).or_default()
    }

    /// Takes over the sync's tables, which are sorted by name. True if anything has changed.
    pub fn follow(&mut self, tables: &[SavedTable]) -> bool {
        let count = self.tables.len();
        self.tables.retain(|name, _| tables.binary_search_by(|table| table.name.cmp(name)).is_ok());
        let mut has_changed = self.tables.len() != count;
        for schema in tables.iter().filter_map(|table| table.schema.as_deref()) {
            if self.tables.get(&schema.name).is_some_and(|audit| audit.age == schema.age()) {
                continue;
            }
            has_changed = true;
            let audit = self.table(&schema.name);
            match audit.age.0 == schema.generation {
                // The target has altered its rows by our account of the DDL.
                true => make_urgent(audit),
                // A snapshot has brought all rows, and their keys may be others.
                false => audit.cursor = None,
            }
            audit.name = schema.name.clone();
            audit.age = schema.age();
        }
        has_changed
    }

    /// Moves the table's cursor. With `None`, its pass has ended.
    pub fn advance(&mut self, name: &TableName, cursor: Option<AuditCursor>, now_ms: u64) {
        let audit = self.table(name);
        audit.cursor = cursor;
        if audit.cursor.is_none() {
            audit.is_urgent = std::mem::take(&mut audit.must_repeat);
            audit.ended_ms = Some(now_ms);
            if !std::mem::take(&mut audit.differs) && !audit.is_urgent {
                audit.equal_ms = audit.ended_ms;
            }
        }
    }

    /// The table to work on, among those that can be compared now. `running` is the age of the session.
    pub fn next<'a>(
        &self,
        candidates: impl Iterator<Item = &'a Schema>,
        running: Duration,
        now_ms: u64,
    ) -> Option<&'a Schema> {
        let is_due = |audit: &&TableAudit| {
            let since_last = audit.ended_ms.map(|ended| Duration::from_millis(now_ms.abs_diff(ended)));
            audit.cursor.is_some()
                || (audit.is_urgent && running >= URGENT_DELAY)
                || since_last.map_or(running >= FIRST_DELAY.min(self.period), |since| since >= self.period)
        };
        let due = candidates.filter_map(|schema| Some((schema, self.tables.get(&schema.name).filter(is_due)?)));
        due.min_by_key(|(_, audit)| (!audit.is_urgent, audit.cursor.is_none(), audit.ended_ms))
            .map(|(schema, _)| schema)
    }

    /// A shorter period than the default shortens the rest in proportion.
    pub fn rest_after(&self, work: Duration) -> Duration {
        work.mul_f64(REST_FACTOR * self.period.div_duration_f64(DEFAULT_AUDIT_PERIOD).min(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rowtide_core::Version;
    use std::sync::Arc;

    const DAY_MS: u64 = DEFAULT_AUDIT_PERIOD.as_millis() as u64;

    fn table(name: &str, generation: u64, revision: u32) -> SavedTable {
        let name = TableName::new("shop", name);
        let schema = Schema { name: name.clone(), generation: Version(generation), revision, ..Schema::default() };
        SavedTable { name, schema: Some(Arc::new(schema)), ..SavedTable::default() }
    }

    fn next(schedule: &Schedule, tables: &[SavedTable], running_seconds: u64, now_ms: u64) -> Option<String> {
        let schemas = tables.iter().filter_map(|table| table.schema.as_deref());
        schedule.next(schemas, Duration::from_secs(running_seconds), now_ms).map(|schema| schema.name.table.clone())
    }

    #[test]
    fn a_table_is_due_a_period_after_its_last_pass() {
        let tables = [table("a", 1, 1), table("b", 1, 1)];
        let mut schedule = Schedule::new(&[], DEFAULT_AUDIT_PERIOD, false);
        assert!(schedule.follow(&tables) && !schedule.follow(&tables));
        assert_eq!(next(&schedule, &tables, 299, 0), None);
        assert_eq!(next(&schedule, &tables, 300, 0).unwrap(), "a");
        schedule.table(&tables[0].name).ended_ms = Some(20);
        schedule.table(&tables[1].name).ended_ms = Some(10);
        assert_eq!(next(&schedule, &tables, 999, DAY_MS), None);
        assert_eq!(next(&schedule, &tables, 0, DAY_MS + 20).unwrap(), "b");
        let after_failure = Schedule::new(&schedule.tables(), DEFAULT_AUDIT_PERIOD, true);
        assert_eq!(next(&after_failure, &tables, 10, 30).unwrap(), "b");
    }

    #[test]
    fn an_altered_table_goes_ahead_of_a_pass_that_is_under_way() {
        let mut tables = [table("a", 1, 1), table("b", 1, 1)];
        let mut schedule = Schedule::new(&[], DEFAULT_AUDIT_PERIOD, false);
        schedule.follow(&tables);
        schedule.table(&tables[0].name).cursor = Some(AuditCursor::TargetKeys(None));
        assert_eq!(next(&schedule, &tables, 0, 0).unwrap(), "a");
        tables[1] = table("b", 1, 2);
        schedule.follow(&tables);
        assert_eq!(next(&schedule, &tables, 10, 0).unwrap(), "b");
        let copied_again = [table("a", 2, 1)];
        schedule.follow(&copied_again);
        assert_eq!((next(&schedule, &copied_again, 10, 0), schedule.tables().len()), (None, 1));
    }

    #[test]
    fn a_table_that_is_altered_during_its_pass_needs_another() {
        let mut schedule = Schedule::new(&[], DEFAULT_AUDIT_PERIOD, false);
        let name = table("a", 1, 1).name;
        schedule.follow(&[table("a", 1, 1)]);
        schedule.advance(&name, Some(AuditCursor::TargetKeys(None)), 1);
        let altered = [table("a", 1, 2)];
        schedule.follow(&altered);
        schedule.advance(&name, None, 2);
        assert_eq!((schedule.table(&name).equal_ms, next(&schedule, &altered, 10, 2).is_some()), (None, true));
        schedule.advance(&name, None, 3);
        assert_eq!((schedule.table(&name).equal_ms, next(&schedule, &altered, 10, 3)), (Some(3), None));
    }

    #[test]
    fn it_works_a_hundredth_of_the_time_unless_the_period_is_shorter() {
        let rest = |period| Schedule::new(&[], period, false).rest_after(Duration::from_secs(24));
        assert_eq!([rest(DEFAULT_AUDIT_PERIOD * 7), rest(DEFAULT_AUDIT_PERIOD)], [Duration::from_secs(24 * 99); 2]);
        assert_eq!(rest(DEFAULT_AUDIT_PERIOD / 2), Duration::from_secs(12 * 99));
    }
}
