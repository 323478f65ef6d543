//! `--merge`, `--where`, `--embed` and database names, from each kind of source.

mod documents;
mod filters;
mod names;
mod shards;

use crate::support::{MARIADB, MYSQL, POSTGRES, Scene};
use testkit::{Database, Load, PgDatabase, Rowtide, Running, Target, eventually};

type Rows = Vec<Vec<Option<String>>>;

/// A source of any kind.
pub enum Db<'a> {
    MySql(Database<'a>),
    Postgres(PgDatabase<'static>),
}

impl Db<'_> {
    pub fn mysql() -> Self {
        Self::MySql(MYSQL.database())
    }

    pub fn mariadb() -> Self {
        Self::MySql(MARIADB.database())
    }

    pub fn postgres() -> Self {
        Self::Postgres(POSTGRES.database())
    }

    fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    pub fn url(&self) -> String {
        match self {
            Self::MySql(database) => database.url(),
            Self::Postgres(database) => database.url(),
        }
    }

    /// TIMESTAMPs are in UTC.
    pub fn rows(&self, sql: &str) -> Rows {
        let records = match self {
            Self::MySql(database) => database.client().rows(format!("SET time_zone = '+00:00'; {sql}")),
            Self::Postgres(database) => database.client().rows(format!("SET TimeZone = UTC; {sql}")),
        };
        records.iter().map(|record| record.texts()).collect()
    }

    pub fn run(&self, sql: &str) {
        self.rows(sql);
    }

    /// For a case's script, which may need its session to itself.
    pub fn run_script(&self, script: &str) {
        match self {
            Self::MySql(database) => database.run(script),
            Self::Postgres(database) => database.run(script),
        }
    }

    pub fn load(&self, next: impl Fn(&mut fastrand::Rng) -> String + Send + Sync + 'static) -> Load {
        match self {
            Self::MySql(database) => database.load(2, next),
            Self::Postgres(database) => database.load(2, next),
        }
    }

    pub fn sync(&self, scene: &Scene, to: &str) -> Rowtide {
        scene.rowtide.between(&self.url(), to)
    }
}

fn same_rows(mut wanted: Rows, mut found: Rows) -> Result<(), String> {
    wanted.sort();
    found.sort();
    let only = |some: &Rows, others: &Rows| {
        Vec::from_iter(some.iter().filter(|row| others.binary_search(row).is_err()).take(3).cloned())
    };
    match wanted == found {
        true => Ok(()),
        false => Err(format!(
            "only in the source: {:?}\nonly in the target: {:?}",
            only(&wanted, &found),
            only(&found, &wanted)
        )),
    }
}

/// Waits until `compare` passes, while the syncs run.
fn await_ok(syncs: &[&Running], compare: impl Fn() -> Result<(), String>) {
    eventually(|| compare().map_err(|why| syncs.iter().fold(why, |all, sync| all + "\n" + &sync.log_while_alive())));
}

fn new_mysql_target(_: &Scene) -> Target<'static> {
    Target::MySql(MYSQL.extra_database())
}

/// Defines a test for each kind of source, from a function that takes one.
macro_rules! from_each_source {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn mysql() {
                super::$name(super::Db::mysql());
            }

            #[test]
            fn mariadb() {
                super::$name(super::Db::mariadb());
            }

            #[test]
            fn postgres() {
                super::$name(super::Db::postgres());
            }
        }
    )*};
}
use from_each_source;

/// Defines a test for each kind of target, from a function that takes a source and a way to make the target.
macro_rules! into_each_target {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::Db;
            use $crate::support::{CLICKHOUSE, HBASE, MARIADB, POSTGRES, SEARCH, Scene, VALKEY_CLUSTER};
            use testkit::Target;

            #[test]
            fn sqlite() {
                super::$name(Db::mysql(), Scene::sqlite);
            }

            #[test]
            fn mysql() {
                super::$name(Db::mysql(), $crate::views::new_mysql_target);
            }

            #[test]
            fn mariadb() {
                super::$name(Db::mariadb(), |_| Target::MySql(MARIADB.extra_database()));
            }

            mod postgres {
                use super::*;

                #[test]
                fn from_mysql() {
                    super::super::$name(Db::mysql(), |_| Target::Postgres(POSTGRES.database()));
                }

                #[test]
                fn to_mysql() {
                    super::super::$name(Db::postgres(), $crate::views::new_mysql_target);
                }

                #[test]
                fn to_itself() {
                    super::super::$name(Db::postgres(), |_| Target::Postgres(POSTGRES.database()));
                }
            }

            #[test]
            fn search() {
                super::$name(Db::mysql(), |_| SEARCH.target());
            }

            #[test]
            fn hbase() {
                super::$name(Db::mysql(), |_| HBASE.target());
            }

            #[test]
            fn clickhouse() {
                super::$name(Db::mysql(), |_| CLICKHOUSE.target());
            }

            #[test]
            fn redis() {
                super::$name(Db::mysql(), |_| VALKEY_CLUSTER.target());
            }
        }
    )*};
}
use into_each_target;

type NewTarget = fn(&Scene) -> Target<'static>;
