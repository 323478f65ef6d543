//! A report as Prometheus reads it.

use crate::api::status::{Phase, Report};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

type Labelled = Family<Vec<(&'static str, String)>, Gauge>;

pub(super) fn encode(report: &Report) -> String {
    let mut registry = Registry::with_prefix("rowtide");
    for (name, help, count) in [
        ("changes_written", "Changes that the target has taken", report.written),
        ("stale_writes", "Changes that lost to a higher version in the target", report.stale),
        ("retries", "Calls that failed and were made again", report.retries),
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
        ("tables_copying", "Tables whose copy has not ended", Some(report.copies.len() as f64)),
    ] {
        if let Some(value) = value {
            registry.register(name, help, ConstGauge::new(value));
        }
    }
    let [phases, copied, estimated] = [(); 3].map(|()| Labelled::default());
    for phase in Phase::ALL {
        phases.get_or_create(&vec![("phase", phase.name())]).set((phase == report.phase).into());
    }
    for copy in &report.copies {
        let table = vec![("database", copy.name.database.clone()), ("table", copy.name.table.clone())];
        copied.get_or_create(&table).set(copy.rows as i64);
        estimated.get_or_create(&table).set(copy.estimated_rows.max(copy.rows) as i64);
    }
    registry.register("phase", "1 for what the sync is doing", phases);
    registry.register("copy_rows", "Rows that a copy has read", copied);
    registry.register("copy_rows_estimated", "Rows that it will read, roughly", estimated);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text).unwrap_or_default()
}
