//! All that rowtide knows of MySQL and MariaDB: a thin client, the binlog, the catalog, DDL and reading chunks.

pub mod binlog;
mod cascades;
pub mod catalog;
mod charset;
mod chunks;
mod client;
pub mod code;
mod cursor;
pub mod ddl;
mod dialect;
mod server;
pub mod sql;
pub mod values;

pub use cascades::Cascades;
pub use charset::{Charset, Charsets};
pub use chunks::{ChunkReader, LargeRowPermit, LargeRows};
pub use client::{Connection, Login, Outcome, Record};
pub use cursor::Malformed;
pub use dialect::Dialect;
// A `Login` and a `Connection` are made of these.
pub use rowtide_net::{Host, SslMode, TlsOptions};
pub use server::{Server, Watermark};
