//! All that rowtide knows of MySQL and MariaDB: a client, the binlog, the catalog, DDL and snapshot reads.
//!
//! - [`Connection`] is a small blocking client, used for sources and targets alike. [`sql`] quotes what goes into it.
//! - [`Server`] is a connection to a source, with what is known about that server.
//! - [`binlog`] streams the log, and decodes its rows into the cells of `rowtide-core`.
//! - [`ChunkReader`] reads the rows of a snapshot into the same cells.
//! - [`catalog`] reads a table's schema, and [`ddl`] follows it through the log's statements.
//!
//! Only functions that have a [`Connection`], a [`Server`] or a [`binlog::Log`] use the network. The rest is pure
//! parsing, which is tested without a server. Data from a server is never trusted: bad bytes give [`Malformed`].

pub mod binlog;
mod cascades;
pub mod catalog;
mod charset;
mod chunks;
mod client;
pub mod code;
mod collator;
mod cursor;
pub mod ddl;
mod dialect;
mod fitness;
#[cfg(test)]
mod fixtures;
mod server;
pub mod sql;
pub mod values;

pub use cascades::Cascades;
pub use charset::{Charset, Charsets};
pub use chunks::ChunkReader;
pub use client::{Connection, Login, Outcome, Record};
pub use collator::ServerCollator;
pub use cursor::Malformed;
pub use dialect::Dialect;
pub use rowtide_net::{LargeRowPermit, SharedReading};
// A `Login` and a `Connection` are made of these.
pub use rowtide_net::{Host, SslMode, TlsOptions};
pub use server::{Server, Watermark};
