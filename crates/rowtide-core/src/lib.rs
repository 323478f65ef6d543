//! The model of rowtide, and its logic: the clock, the copy, checkpoints and the guard.
//!
//! Nothing here opens a socket or a file, so a simulation can drive all of it.

mod batch;
pub mod capture;
mod column_type;
mod error;
pub mod formats;
pub mod guard;
pub mod message;
mod number;
mod row;
mod schema;
mod version;
mod window;

pub use batch::{Batch, Change, Ddl, DdlKind, Op, Origin, Span};
pub use column_type::{Collation, ColumnType, Encoding, SHAPES, TypeParts};
pub use error::{Error, Fault, Result};
pub use number::{is_number, write_double};
pub use row::{Cell, Key, Row, RowWriter};
pub use schema::{Column, ColumnTraits, KeyPart, Schema, TableName, TableTraits, VERSION_COLUMN};
pub use version::{Clock, Tick, Version};
pub use window::{Duty, Step, Ticket, Window};
