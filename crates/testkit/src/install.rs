//! Installs servers and programs when they are first used. `cargo xtask` has usually done so before.

use provision::{ALLOWED_SERVERS, Installation, Product, Program, Tool};
use std::path::PathBuf;

pub fn or_panic<T>(outcome: provision::Result<T>) -> T {
    outcome.unwrap_or_else(|lack| panic!("{lack}"))
}

fn assert_allowed(server: &str) {
    if let Ok(allowed) = std::env::var(ALLOWED_SERVERS) {
        assert!(
            allowed.split(',').any(|name| name == server),
            "this test needs {server}, and its area has only {allowed}: give it an area in xtask/src/areas.rs"
        );
    }
}

pub fn product(product: &Product) -> Installation {
    assert_allowed(&product.to_string());
    or_panic(product.install())
}

/// Its folder.
pub fn tool(tool: Tool) -> PathBuf {
    assert_allowed(&tool.name());
    or_panic(tool.install())
}

/// The path of one of its executables.
pub fn program(program: Program, executable: &str) -> PathBuf {
    or_panic(program.path(executable))
}
