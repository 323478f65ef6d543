//! What differs between servers in how names and types are read. It is fetched once, so that parsers need no
//! connection.

use crate::{Connection, Record};
use foldhash::HashMap;
use rowtide_core::{Collation, Result};

/// The facts about one server that parsing depends on. The default is a MySQL that knows no collations.
#[derive(Debug, Default)]
pub struct Dialect {
    /// Whether the server is MariaDB, and not MySQL.
    pub mariadb: bool,
    /// Whether the server stores table and database names in lower case.
    pub folds_names: bool,
    /// Whether the time zone SYSTEM is UTC. The name of any other does not tell whether its clocks ever went back.
    pub system_is_utc: bool,
    /// Whether it has MySQL's VECTOR type, which came with 9.0.
    pub has_vectors: bool,
    /// Whether it has all of MariaDB's UUID, INET4 and INET6 types.
    pub has_address_types: bool,
    /// Every collation, by the id under which the binlog names it.
    pub collations: HashMap<u64, Collation>,
    /// For each character set's name, its default collation and the bytes of its longest character.
    pub charsets: HashMap<String, (Collation, u32)>,
}

impl Dialect {
    /// Asks the server, in three queries that need no privileges.
    pub fn fetch(connection: &mut Connection) -> Result<Self> {
        let mariadb = connection.is_mariadb();
        let series = connection.series();
        // Since 10.10, MariaDB has collations that take an id only together with a character set.
        let collations = connection.query(match mariadb && series >= [10, 10] {
            true => "SELECT ID, FULL_COLLATION_NAME FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY",
            false => "SELECT ID, COLLATION_NAME FROM information_schema.COLLATIONS",
        })?;
        let charsets =
            connection.query("SELECT DEFAULT_COLLATE_NAME, MAXLEN FROM information_schema.CHARACTER_SETS")?;
        let collation = |record: &Record| record.number(0).zip(Collation::new(&record.text(1)));
        let charset = |record: &Record| {
            let collation = Collation::new(&record.text(0))?;
            Some((collation.charset().to_owned(), (collation, record.number(1)?)))
        };
        let settings = connection.first("SELECT @@lower_case_table_names, @@system_time_zone")?;
        Ok(Self {
            mariadb,
            folds_names: settings.text(0) == "1",
            system_is_utc: settings.text(1) == "UTC",
            has_vectors: !mariadb && series >= [9, 0],
            has_address_types: mariadb && series >= [10, 10],
            collations: collations.iter().filter_map(collation).collect(),
            charsets: charsets.iter().filter_map(charset).collect(),
        })
    }

    /// The collation that the binlog names by this id. `None` if the server does not list it.
    pub fn collation(&self, id: u64) -> Option<&Collation> {
        self.collations.get(&id)
    }

    /// Whether the server lists this collation. It searches through all of them.
    pub fn has_collation(&self, collation: &Collation) -> bool {
        self.collations.values().any(|known| known == collation)
    }

    /// The collation that a column gets if only its character set is named. `utf8` stands for `utf8mb3`.
    pub fn default_collation(&self, charset: &str) -> Option<&Collation> {
        self.charsets.get(if charset == "utf8" { "utf8mb3" } else { charset }).map(|(collation, _)| collation)
    }

    /// The size of the longest character in the collation's character set, or 1 if that set is unknown.
    pub fn bytes_per_character(&self, collation: &Collation) -> u32 {
        self.charsets.get(collation.charset()).map_or(1, |(_, bytes)| *bytes)
    }
}
