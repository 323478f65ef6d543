//! The format number and the checksum around all that is kept with a state.

use rowtide_core::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::fmt::Display;

const FORMAT: u32 = 1;

#[derive(Deserialize)]
struct Envelope<'a> {
    format: u32,
    crc32: u32,
    #[serde(borrow)]
    state: &'a RawValue,
}

pub(super) fn seal(content: &impl Serialize) -> String {
    let json = serde_json::to_string(content).expect("all keys are strings");
    format!(r#"{{"format":{FORMAT},"crc32":{},"state":{json}}}"#, crc32fast::hash(json.as_bytes()))
}

pub(super) fn open<T: DeserializeOwned>(bytes: &[u8], place: impl Display) -> Result<T> {
    let damaged = |why: &dyn Display| {
        Error::setup(format!("the state in {place} is damaged: {why}"))
            .fix("restore it from a backup, however old")
            .fix("delete it, and rowtide copies the tables again")
    };
    let envelope: Envelope<'_> = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
    if envelope.format != FORMAT {
        let cause = format!("{place} has format {}, and this rowtide reads format {FORMAT}", envelope.format);
        return Err(Error::setup(cause).fix("upgrade rowtide"));
    }
    if crc32fast::hash(envelope.state.get().as_bytes()) != envelope.crc32 {
        return Err(damaged(&"it fails its checksum"));
    }
    serde_json::from_str(envelope.state.get()).map_err(|error| damaged(&error))
}
