//! The binary log: from the socket to whole transactions, and from row images to cells.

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
