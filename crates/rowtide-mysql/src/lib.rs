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
pub use client::{
    Connection, Host, Login, Outcome, Record, SslMode, TlsOptions, connect, failure_of_all, first_to_answer,
};
pub use cursor::Malformed;
pub use dialect::Dialect;
pub use server::{Server, Watermark};
