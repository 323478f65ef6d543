//! What released versions have stored, checked through the binary and with no server. The literals, `states/` and
//! `fixtures/` were written by commit ff2f618.
//!
//! If a test here fails, users would lose their state or their target at an upgrade. Mend the code, and leave the bytes.

mod file;
mod sqlite;
mod state;
mod status;
mod support;
