//! rowtide against real servers. `cargo xtask test` runs these.

mod adoption;
mod canal;
mod cases;
mod conformance;
mod copying;
mod crashes;
mod errors;
mod failover;
mod formats;
mod hbase;
mod log_only;
mod long;
mod messages;
mod operations;
mod queues;
mod random;
mod recovery;
mod schema_changes;
mod search;
mod selection;
mod shaping;
mod soak;
mod standby;
mod support;
mod tls;
mod verify;
