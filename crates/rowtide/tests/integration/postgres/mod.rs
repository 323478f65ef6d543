//! PostgreSQL as a source, and what is particular to it as a target.

pub mod cases;
mod checks;
mod harmless;
mod moving;
mod random;
mod running;
mod slots;
mod target;

use crate::support::{POSTGRES, Scene};
use testkit::{PgDatabase, Rowtide, Target};

/// A database on the shared server, with what the script makes.
fn database(script: &str) -> PgDatabase<'static> {
    let source = POSTGRES.database();
    source.run(script);
    source
}

/// Makes the table `name (id, v)` with the ids 1 to `rows`.
fn numbers(name: &str, rows: u32) -> String {
    format!(
        "CREATE TABLE {name} (id int PRIMARY KEY, v int NOT NULL DEFAULT 0); INSERT INTO {name} SELECT generate_series(1, {rows});"
    )
}

fn new_target() -> Target<'static> {
    Target::Postgres(POSTGRES.database())
}

fn sync(scene: &Scene, source: &PgDatabase, target: &Target) -> Rowtide {
    scene.rowtide.between(&source.url(), &target.url())
}
