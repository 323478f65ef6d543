//! rowtide's own message format: one JSON object a change. `docs/messages.md` is its reference.

mod decode;
mod encode;
mod schema;
mod value;

pub use decode::{Decoder, text_of};
pub use encode::{Encoder, peek};
pub use schema::{schema_from_json, schema_to_json};
pub use value::{read_cell, write_cell, write_json_string};

/// The number in every message's `v`.
pub const FORMAT: u32 = 1;
