//! What every connector needs to reach a server: hosts, sockets, TLS, and failover between hosts. Also what
//! the readers of databases share.
//!
//! It knows no server's protocol.

mod failover;
mod reading;
mod record;
mod scan;
mod socket;
mod tls;

pub use failover::{failure_of_all, first_to_answer};
pub use reading::{LargeRowPermit, LargeRows, MAX_CHUNK_BYTES, SharedReading, rows_of};
pub use record::Record;
pub use scan::Scans;
pub use socket::{CONNECT_TIMEOUT, Host, Socket, connect, dropped};
pub use tls::{SslMode, TlsOptions};
