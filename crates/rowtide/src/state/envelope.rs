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

/// The JSON, with the format number and its checksum.
pub fn seal(content: &impl Serialize) -> String {
    let mut json = serde_json::to_string(content).expect("all keys are strings");
    // In place, as thousands of tables make megabytes of it.
    json.insert_str(0, &format!(r#"{{"format":{FORMAT},"crc32":{},"state":"#, crc32fast::hash(json.as_bytes())));
    json + "}"
}

/// The way back from `seal`. `place` says where the bytes were, for the error.
pub fn open<T: DeserializeOwned>(bytes: &[u8], place: impl Display) -> Result<T> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::status::Report;
    use crate::api::{Request, SavedState};
    use serde_json::{Value, json};

    /// What a released binary has written, before and after it has been through our types, which add `added`.
    fn assert_kept_whole<T: Serialize + DeserializeOwned>(name: &str, added: &[(&str, Value)]) {
        let released = std::fs::read(format!("{}/tests/pins/states/{name}.json", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let saved_again = seal(&open::<T>(&released, name).unwrap());
        let mut expected = open::<Value>(&released, name).unwrap();
        added.iter().for_each(|(field, value)| expected[field] = value.clone());
        assert_eq!(open::<Value>(saved_again.as_bytes(), name).unwrap(), expected);
    }

    #[test]
    fn released_states_requests_and_reports_are_read_whole() {
        for name in ["mysql", "mariadb", "stopped", "canal", "queue", "lost", "lines", "lines_to_file"] {
            assert_kept_whole::<SavedState>(name, &[]);
        }
        assert_kept_whole::<Request>("request", &[]);
        assert_kept_whole::<Report>("status", &[("set_aside", json!([])), ("mended", json!(0))]);
    }

    #[test]
    fn damage_and_later_formats_are_refused() {
        let sealed = seal(&json!({"tick": 7}));
        let cause = |text: &str| open::<Value>(text.as_bytes(), "here").unwrap_err().cause;
        assert_eq!(cause(&sealed.replace(":7}", ":8}")), "the state in here is damaged: it fails its checksum");
        assert!(cause(&sealed[..sealed.len() - 3]).starts_with("the state in here is damaged: EOF"));
        assert_eq!(
            cause(&sealed.replace(r#""format":1"#, r#""format":2"#)),
            "here has format 2, and this rowtide reads format 1"
        );
    }
}
