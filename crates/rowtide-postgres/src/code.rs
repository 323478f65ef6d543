//! The server's error codes, and what to do about each.
//!
//! [`Error::code`](rowtide_core::Error::code) holds a SQLSTATE as a number in base 36.

use rowtide_core::Fault;

/// A SQLSTATE, or the class that it begins with, as a number.
pub const fn of(state: &str) -> u32 {
    match u32::from_str_radix(state, 36) {
        Ok(number) => number,
        Err(_) => 0,
    }
}

/// The first two characters of a code, as [`of`] gives them.
pub const fn class(code: u32) -> u32 {
    code / 36u32.pow(3)
}

/// The database does not exist.
pub const NO_DATABASE: u32 = of("3D000");
/// The schema does not exist.
pub const NO_SCHEMA: u32 = of("3F000");
/// The table does not exist.
pub const NO_TABLE: u32 = of("42P01");
/// The slot, publication or type does not exist.
pub const NO_OBJECT: u32 = of("42704");
/// There is no such function or operator, as for a type that cannot be compared.
pub const NO_FUNCTION: u32 = of("42883");
/// The role lacks a privilege.
pub const DENIED: u32 = of("42501");
/// A unique index has the value already.
pub const DUPLICATE: u32 = of("23505");
/// One upsert has two rows with the same key.
pub const KEY_TWICE: u32 = of("21000");
/// The server is a standby, or the role may not write.
pub const READ_ONLY: u32 = of("25006");
/// `lock_timeout` has passed.
pub const LOCK_TIMEOUT: u32 = of("55P03");
/// Another session has the slot.
pub const IN_USE: u32 = of("55006");
/// The slot has lost its WAL, among other causes.
pub const WRONG_STATE: u32 = of("55000");
/// The server, or the role, has all the connections that it may have.
pub const TOO_MANY_CONNECTIONS: u32 = of("53300");
/// All slots are taken.
pub const LIMIT_REACHED: u32 = of("53400");

/// Whether the error is about a value: its form, its size, or a constraint on it.
pub fn is_about_a_value(code: u32) -> bool {
    [of("22"), of("23"), of("54")].contains(&class(code))
}

/// Whether a disk has failed, or the server itself.
pub fn is_a_breakdown(code: u32) -> bool {
    [of("58"), of("XX")].contains(&class(code))
}

/// Classes a code. One that is not listed stops the run, since a retry would likely repeat it.
pub(crate) fn fault_of(code: u32) -> Fault {
    // A connection has failed, a transaction has lost to another, resources are short, or an operator has stepped in.
    const PASSING: [u32; 4] = [of("08"), of("40"), of("53"), of("57")];
    match code {
        NO_DATABASE | DENIED | LIMIT_REACHED => Fault::Setup,
        _ if class(code) == of("28") => Fault::Setup,
        _ if code == of("08P01") => Fault::Stop,
        READ_ONLY | LOCK_TIMEOUT | IN_USE => Fault::Retry,
        _ if PASSING.contains(&class(code)) => Fault::Retry,
        _ => Fault::Stop,
    }
}
