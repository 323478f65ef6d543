//! The server's error numbers, as found in [`Error::code`](rowtide_core::Error::code), and what to do about each.

use rowtide_core::Fault;

/// `ER_BAD_DB_ERROR`: the database does not exist.
pub const NO_DATABASE: u32 = 1049;
/// `ER_NO_SUCH_TABLE`: the table does not exist.
pub const NO_TABLE: u32 = 1146;
/// `ER_DBACCESS_DENIED_ERROR`: the account lacks a privilege on the database.
pub const DATABASE_DENIED: u32 = 1044;
/// `ER_TABLEACCESS_DENIED_ERROR`: the account lacks a privilege on the table, which need not exist.
pub const TABLE_DENIED: u32 = 1142;
/// `ER_COLUMNACCESS_DENIED_ERROR`: the account lacks a privilege on one of the columns.
pub const COLUMN_DENIED: u32 = 1143;
/// `ER_OPTION_PREVENTS_STATEMENT`: a server option, usually `read_only`, forbids the statement.
pub const READ_ONLY: u32 = 1290;
/// `ER_READ_ONLY_MODE`: the server is running in read-only mode.
pub const READ_ONLY_MODE: u32 = 1836;
/// `ER_UNKNOWN_SYSTEM_VARIABLE`: this server has no variable of that name.
pub const NO_VARIABLE: u32 = 1193;
/// The server, or the account, has all the connections that it may have.
pub const TOO_MANY_CONNECTIONS: [u32; 3] = [1040, 1203, 1226];

/// Whether an error that stops the run would meet every table alike.
pub fn is_server_wide(code: u32) -> bool {
    // The host or the account is blocked, or the password has expired.
    matches!(code, 1129 | 1820 | 1862 | 3118 | 3955 | 4150 | 4151)
        // A disk, the binlog or a commit has failed.
        || matches!(code, 3 | 1026 | 1030 | 1180 | 1598)
        // It is read-only, or has too many transactions.
        || matches!(code, 1637 | 1792 | 1874)
}

/// Classes an error number. One that is not listed stops the run, since a retry would likely repeat it.
pub(crate) fn fault_of(code: u32) -> Fault {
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
        // Too much was written to a table while it was altered.
        1799 => Fault::Retry,
        _ => Fault::Stop,
    }
}
