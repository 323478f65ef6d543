//! Targets that keep one row a key, behind the guard. `docs/formats.md` describes their own tables.

mod books;
pub mod mysql;
pub mod sqlite;
