//! The server's error numbers that decide what is done next.

pub const NO_DATABASE: u16 = 1049;
pub const NO_TABLE: u16 = 1146;
pub const DATABASE_DENIED: u16 = 1044;
pub const TABLE_DENIED: u16 = 1142;
pub const COLUMN_DENIED: u16 = 1143;
pub const READ_ONLY: u16 = 1290;
pub const READ_ONLY_MODE: u16 = 1836;
pub const NO_VARIABLE: u16 = 1193;
