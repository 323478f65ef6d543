//! A report as Prometheus reads it.

use crate::api::status::{Phase, Report};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use rowtide_core::TableName;
use std::collections::BTreeMap;

type Labels = Vec<(&'static str, String)>;
type Labelled = Family<Labels, Gauge>;

fn labels(name: &TableName) -> Labels {
    vec![("database", name.database.clone()), ("table", name.table.clone())]
}

/// The report in the OpenMetrics text format. A value that is unknown is left out.
pub(super) fn encode(report: &Report, found_equal: &BTreeMap<TableName, u64>) -> String {
    let mut registry = Registry::with_prefix("rowtide");
    for (name, help, count) in [
        ("changes_written", "Changes that the target has taken", report.written),
        ("stale_writes", "Changes that lost to a higher version in the target", report.stale),
        ("retries", "Calls that failed and were made again", report.retries),
        ("audit_mended_rows", "Rows that the audit has found wrong, and mended", report.mended),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    for (name, help, value) in [
        ("lag_seconds", "How far the target is behind the source", report.lag_seconds),
        (
            "complete_through_seconds",
            "The commit time up to which the target is complete",
            report.complete_through_ms.map(|time| time as f64 / 1000.0),
        ),
        ("held_log_bytes", "WAL that the source keeps for this sync", report.held_log_bytes.map(|bytes| bytes as f64)),
        ("tables_copying", "Tables whose copy has not ended", Some(report.copies.len() as f64)),
        ("tables_set_aside", "Tables that are not being synced for now", Some(report.set_aside.len() as f64)),
    ] {
        if let Some(value) = value {
            registry.register(name, help, ConstGauge::new(value));
        }
    }
    let phases = Labelled::default();
    let copied = Labelled::default();
    let estimated = Labelled::default();
    let behind = Labelled::default();
    for phase in Phase::ALL {
        phases.get_or_create(&vec![("phase", phase.name())]).set((phase == report.phase).into());
    }
    for copy in &report.copies {
        let table = labels(&copy.name);
        behind.get_or_create(&table).set((copy.lag_ms / 1000) as i64);
        copied.get_or_create(&table).set(copy.rows as i64);
        estimated.get_or_create(&table).set(copy.estimated_rows.max(copy.rows) as i64);
    }
    let equal = Labelled::default();
    for (name, time_ms) in found_equal {
        equal.get_or_create(&labels(name)).set((time_ms / 1000) as i64);
    }
    registry.register("audit_equal_seconds", "When the audit last found a table equal", equal);
    registry.register("phase", "1 for what the sync is doing", phases);
    registry.register("copy_lag_seconds", "For how long a table has lacked what its copy brings", behind);
    registry.register("copy_rows", "Rows that a copy has read", copied);
    registry.register("copy_rows_estimated", "Rows that it will read, roughly", estimated);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use rowtide_core::capture::CopyStatus;

    #[test]
    fn a_report_gives_these_samples() {
        let copy = CopyStatus {
            name: TableName::new("shop", "orders"),
            rows: 12,
            estimated_rows: 10,
            is_waiting: false,
            lag_ms: 3000,
        };
        let found_equal = BTreeMap::from([(copy.name.clone(), 2500)]);
        let report = Report {
            phase: Phase::Copying,
            written: 7,
            stale: 2,
            lag_seconds: Some(0.5),
            complete_through_ms: Some(1500),
            copies: vec![copy],
            ..Report::default()
        };
        let text = encode(&report, &found_equal);
        for sample in [
            "rowtide_changes_written_total 7",
            "rowtide_stale_writes_total 2",
            "rowtide_retries_total 0",
            "rowtide_lag_seconds 0.5",
            "rowtide_complete_through_seconds 1.5",
            "rowtide_tables_copying 1.0",
            "rowtide_tables_set_aside 0.0",
            "rowtide_audit_mended_rows_total 0",
            r#"rowtide_audit_equal_seconds{database="shop",table="orders"} 2"#,
            r#"rowtide_phase{phase="copying"} 1"#,
            r#"rowtide_phase{phase="streaming"} 0"#,
            r#"rowtide_copy_lag_seconds{database="shop",table="orders"} 3"#,
            r#"rowtide_copy_rows{database="shop",table="orders"} 12"#,
            r#"rowtide_copy_rows_estimated{database="shop",table="orders"} 12"#,
        ] {
            assert!(text.lines().any(|line| line == sample), "no {sample} in\n{text}");
        }
    }

    #[test]
    fn an_unknown_lag_is_not_shown_as_zero() {
        assert!(!encode(&Report::default(), &BTreeMap::new()).contains("lag_seconds"));
    }
}
