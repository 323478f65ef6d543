//! The data model of rowtide, and the logic that keeps a target equal to its source.
//!
//! Nothing here opens a socket or a file, so a simulation can drive all of it. A change passes through these parts:
//!
//! 1. [`capture::Capture`] merges the log's changes with the rows of snapshots. It gives each a [`Version`] from the
//!    [`Clock`], and packs them into [`Batch`]es.
//! 2. The [`Window`] hands batches to writers, and releases a checkpoint once all batches before it are durable.
//! 3. [`guard::Guard`] applies batches to a store, where the higher version wins. For a file or a queue,
//!    [`formats::Format`] encodes them as messages instead.
//!
//! A *snapshot*, which the program's output calls a *copy*, reads all rows of a table while the log is followed. It
//! ends with a *sweep*, which removes the target's rows that it did not bring. `docs/architecture.md` explains why this
//! is correct.

mod batch;
pub mod capture;
mod collation;
mod column_type;
mod error;
#[cfg(test)]
mod fixtures;
pub mod formats;
pub mod guard;
mod index;
mod keys;
mod markers;
mod merge;
pub mod message;
mod number;
mod pg_type;
mod receipts;
mod row;
mod schema;
mod version;
pub mod view;
mod window;

pub use batch::{Batch, Change, Ddl, DdlKind, Ending, Op, Origin, Span};
pub use collation::Collation;
pub use column_type::{ColumnType, Encoding, SHAPES, TypeParts};
pub use error::{Error, Fault, Result, Scope};
pub use index::Index;
pub use markers::{Marker, MarkerKind, Markers, Marking};
pub use merge::{MAX_SOURCE_LENGTH, Projection, SOURCE_COLUMN};
pub use number::{is_number, write_double};
pub use pg_type::{PgClass, PgType, array_elements};
pub use receipts::{Receipts, Sequence};
pub use row::{Cell, Key, Row, RowWriter};
pub use schema::{Column, ColumnTraits, KeyPart, Schema, TableName, TableTraits, VERSION_COLUMN};
pub use version::{Clock, Tick, Version};
pub use window::{Step, Ticket, ToSave, Window};
