//! Encodes and decodes rowtide's own message format, in which each change is one JSON object.
//!
//! `docs/messages.md` is its reference. Users keep these messages, so their bytes must not change.

mod decode;
mod encode;
mod scan;
mod schema;
mod value;

pub use decode::{Decoder, text_of};
pub use encode::{Encoder, peek};
pub use schema::{schema_from_json, schema_to_json};
pub use value::{read_cell, write_cell, write_json_string};

/// The number of the format, which a message has in `v`.
pub const FORMAT: u32 = 1;
/// That of a shard's schema, truncate or sweep. A reader that knows no shards would take it for the whole table's.
pub const SHARD_FORMAT: u32 = 2;
/// That of a transaction's marker, or a heartbeat. It changes no row, so a target passes over it.
pub const MARKER_FORMAT: u32 = 3;
