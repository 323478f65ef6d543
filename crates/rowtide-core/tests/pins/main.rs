//! Bytes that released versions have stored or sent. The literals and `fixtures/` come from commit ff2f618.
//!
//! If a test here fails, users' data would be misread after an upgrade. Mend the code, and leave the bytes.

mod formats;
mod keys;
mod messages;
mod schemas;
mod versions;
