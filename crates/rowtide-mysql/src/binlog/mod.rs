//! Reads the binary log: from the socket to committed transactions, and from row images to cells.
//!
//! A [`Log`] receives each [`Event`], and feeds it to [`Transactions`]. That keeps the [`Position`], and tells a
//! [`Listener`] what was committed. The listener turns each [`RowsEvent`] into cells with a [`RowDecoder`].

mod compressed;
mod dump;
mod event;
mod gtid;
mod order;
mod position;
mod query;
mod resume;
mod row_decoder;
mod rows;
mod spool;
mod storage;
mod table_map;
mod transactions;

pub use dump::Log;
pub(crate) use dump::request;
pub use event::Event;
pub use gtid::GtidSet;
pub use position::{Position, StartAt, log_offset};
pub use query::Query;
pub use resume::Resumed;
pub use row_decoder::{Images, RowDecoder};
pub use rows::{RowsEvent, RowsKind};
pub(crate) use storage::type_code;
pub use table_map::TableMap;
pub use transactions::{Begin, Listener, Loss, Transactions};
