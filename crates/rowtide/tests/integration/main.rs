//! rowtide against real servers. `cargo xtask test` runs these.

mod canal;
mod cases;
mod conformance;
mod copying;
mod crashes;
mod errors;
mod failover;
mod formats;
mod log_only;
mod long;
mod messages;
mod queues;
mod random;
mod recovery;
mod schema_changes;
mod selection;
mod support;
mod tls;
