//! All that rowtide knows of PostgreSQL: a client, logical replication, the catalog and snapshot reads.
//!
//! - [`Connection`] is a small blocking client, used for sources and targets alike. [`sql`] quotes what goes into it.
//! - [`Server`] is a connection to a source, with what is known about that server.
//! - [`Stream`] brings the messages of a [`slot`], and [`pgoutput`] parses them.
//! - [`catalog`] describes the tables. No DDL is logged, so a [`Transition`] works it out from two descriptions, and a
//!   [`RowDecoder`] fits the log's rows to one of them.
//! - [`Publication`] says which tables the log has.
//! - [`ChunkReader`] reads the rows of a snapshot.
//!
//! Data from a server is never trusted: bad bytes give [`Malformed`].

pub mod catalog;
mod chunks;
mod client;
pub mod code;
mod cursor;
mod decoder;
#[cfg(test)]
mod fixtures;
mod gathering;
mod lsn;
pub mod pgoutput;
mod publication;
mod server;
pub mod slot;
pub mod sql;
mod stream;
mod transition;
mod visibility;

pub use chunks::{ChunkReader, Watermark};
pub use client::{Connection, Login, Outcome};
pub use cursor::Malformed;
pub use decoder::{Images, RowDecoder};
pub use lsn::Lsn;
pub use publication::Publication;
pub use server::Server;
pub use stream::{History, Stream};
pub use transition::Transition;
pub use visibility::Snapshot;
