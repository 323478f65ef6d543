//! Real servers, and ways to drive rowtide and to judge its targets. Whatever goes wrong here panics.

#![deny(missing_docs)]

mod broker;
mod browser;
mod clickhouse;
mod compare;
mod compare_postgres;
mod database;
mod hbase;
mod install;
pub mod java;
mod postgres;
mod process;
mod proxy;
pub mod redis;
mod registry;
mod search;
mod server;
pub mod soak;
mod sync;

pub use broker::Broker;
pub use browser::browse;
pub use clickhouse::ClickHouse;
pub use compare::{Source, Target};
pub use database::{Client, Database, Load};
pub use hbase::HBase;
pub use postgres::{PgClient, PgDatabase, PgServer};
pub use process::{Daemon, free_port, memory_mb};
pub use provision::{Product, Tool};
pub use proxy::Proxy;
pub use redis::Redis;
pub use registry::Registry;
pub use search::{Search, http};
pub use server::SqlServer;
pub use sync::{Finished, Rowtide, Running};

use std::sync::LazyLock;
use std::time::{Duration, Instant};

static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("ROWTIDE_TEST_PATIENCE").map_or(120, |seconds| seconds.parse().expect("seconds")))
});

/// Waits until `attempt` succeeds, and panics with its last complaint if it never does.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(complaint) if started.elapsed() > *PATIENCE => panic!("gave up waiting: {complaint}"),
            Err(_) => {
                std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(250)))
            }
        }
    }
}

/// Waits until the condition holds, and panics with `what` if it never does.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(|| if holds() { Ok(()) } else { Err(what.to_owned()) });
}

/// Makes the authorities `ca` and `other`, and from the first, certificates for `localhost` and for a client. `v1.pem`
/// is an old kind of certificate, for the server's key.
pub fn make_certificates(folder: &std::path::Path) {
    const SCRIPT: &str = "
        openssl() { \"$0\" \"$@\"; }
        new='openssl req -newkey rsa:2048 -nodes'
        for name in ca other; do $new -x509 -keyout $name.key -out $name.pem -subj /CN=$name; done
        echo subjectAltName=DNS:localhost > names
        for name in server client; do
            $new -keyout $name.key -subj /CN=$name | openssl x509 -req -CA ca.pem -CAkey ca.key -CAcreateserial -extfile names -out $name.pem
        done
        # From OpenSSL 3.2 on, it takes a flag to get X.509 version 1.
        old='openssl req -new -key server.key -subj /CN=v1'
        $old -x509 -x509v1 -config /dev/null -out v1.pem || $old | openssl x509 -req -signkey server.key -out v1.pem
        cat server.key server.pem > server.both";
    let openssl = install::program(provision::Program::OpenSsl, "openssl");
    java::output_of(std::process::Command::new("sh").args(["-ec", SCRIPT]).arg(openssl).current_dir(folder));
}
