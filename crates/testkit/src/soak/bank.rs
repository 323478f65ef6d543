//! The source of a round, in either kind of database.

use super::{Origin, Servers, mysql, postgres, views};
use crate::{Database, Load, PgDatabase, Source, Target};

pub(super) const ACCOUNTS: u32 = 200;
pub(super) const ITEMS: u32 = 1000;

pub(super) enum Bank<'a> {
    MySql(Database<'a>),
    Postgres(PgDatabase<'a>),
}

impl<'a> Bank<'a> {
    pub fn open(servers: &'a Servers, origin: Origin) -> Self {
        let bank = match origin {
            Origin::MySql => Self::MySql(servers.mysql_source.extra_database()),
            Origin::Postgres => Self::Postgres(servers.postgres_source.database()),
        };
        match &bank {
            Self::MySql(database) => database.run([mysql::BANK, views::CREATE].join(";")),
            Self::Postgres(database) => database.run([postgres::BANK, views::CREATE].join(";")),
        }
        bank
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::MySql(database) => database.server.port,
            Self::Postgres(database) => database.server.port,
        }
    }

    pub fn url_at(&self, host: &str) -> String {
        match self {
            Self::MySql(database) => database.url_at(host),
            Self::Postgres(database) => database.url_at(host),
        }
    }

    pub fn restart(&self) {
        match self {
            Self::MySql(database) => database.server.restart(),
            Self::Postgres(database) => database.server.restart(),
        }
    }

    /// Three sessions that do business, and one that changes the schema.
    pub fn loads(&self, [seed, other_seed]: [u64; 2]) -> Vec<Load> {
        let seeded = |seed: u64, next: fn(&mut fastrand::Rng) -> String| {
            move |random: &mut fastrand::Rng| next(&mut fastrand::Rng::with_seed(seed ^ random.u64(..)))
        };
        match self {
            Self::MySql(it) => {
                vec![it.load(3, seeded(seed, mysql::business)), it.load(1, seeded(other_seed, mysql::schema_change))]
            }
            Self::Postgres(it) => vec![
                it.load(3, seeded(seed, postgres::business)),
                it.load(1, seeded(other_seed, postgres::schema_change)),
            ],
        }
    }

    pub fn total_balance(&self) -> String {
        let sum = "SELECT SUM(balance) FROM accounts";
        match self {
            Self::MySql(database) => database.value(sum),
            Self::Postgres(database) => database.value(sum),
        }
    }

    /// The rows of a query that gives only integers.
    pub fn numbers(&self, query: &str) -> Vec<Vec<i64>> {
        let rows = match self {
            Self::MySql(database) => database.client().rows(query),
            Self::Postgres(database) => database.client().rows(query),
        };
        rows.iter().map(|row| (0..).map_while(|place| row.number(place)).collect()).collect()
    }

    pub fn compare(&self, target: &Target<'_>) -> Result<(), String> {
        let source: &dyn Source = match self {
            Self::MySql(database) => database,
            Self::Postgres(database) => database,
        };
        for table in source.synced_tables()?.iter().filter(|table| !views::TABLES.contains(&table.as_str())) {
            source.compare_table(target, table)?;
        }
        views::compare(self, target)
    }
}
