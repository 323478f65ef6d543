//! The server's error numbers that decide what is done next.

use rowtide_core::Fault;

pub const NO_DATABASE: u16 = 1049;
pub const NO_TABLE: u16 = 1146;
pub const DATABASE_DENIED: u16 = 1044;
pub const TABLE_DENIED: u16 = 1142;
pub const COLUMN_DENIED: u16 = 1143;
pub const READ_ONLY: u16 = 1290;
pub const READ_ONLY_MODE: u16 = 1836;
pub const NO_VARIABLE: u16 = 1193;
/// The server, or the account, has all the connections that it may have.
pub const TOO_MANY_CONNECTIONS: [u16; 3] = [1040, 1203, 1226];

pub(crate) fn fault_of(code: u16) -> Fault {
    match code {
        // Access is denied, or the database is unknown.
        1044 | 1045 | 1049 | 1130 | 1142 | 1143 | 1227 | 1698 | 3159 => Fault::Setup,
        _ if TOO_MANY_CONNECTIONS.contains(&code) => Fault::Retry,
        // It is out of disk, memory or threads.
        1021 | 1037 | 1041 | 1114 | 1135 | 1878 => Fault::Retry,
        // It is not ready, shutting down, offline or read-only.
        1047 | 1053 | 1290 | 1836 | 3032 => Fault::Retry,
        // The connection broke, or was ended.
        1043 | 1152 | 1158..=1161 | 1184 | 1927 | 4031 => Fault::Retry,
        // The statement lost to another, or was killed.
        1205 | 1213 | 1317 | 1412 | 3024 | 3101 => Fault::Retry,
        _ => Fault::Stop,
    }
}
