//! What every connector needs to reach a server: hosts, sockets, TLS, and failover between hosts.
//!
//! It knows no server's protocol.

mod failover;
mod socket;
mod tls;

pub use failover::{failure_of_all, first_to_answer};
pub use socket::{CONNECT_TIMEOUT, Host, connect};
pub use tls::{SslMode, TlsOptions};
