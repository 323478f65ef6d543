//! Parses a column's definition, as CREATE TABLE and ALTER TABLE spell it.

use super::parser::Parser;
use super::token::Token;
use super::{fill::Literal, mode};
use crate::Dialect;
use rowtide_core::{Collation, ColumnTraits, ColumnType, TypeParts};

/// Other names for types. Longer phrases come first.
const SYNONYMS: [(&str, &str); 25] = [
    ("INTEGER", "int"),
    ("INT1", "tinyint"),
    ("INT2", "smallint"),
    ("INT3", "mediumint"),
    ("MIDDLEINT", "mediumint"),
    ("INT4", "int"),
    ("INT8", "bigint"),
    ("DEC", "decimal"),
    ("NUMERIC", "decimal"),
    ("FIXED", "decimal"),
    ("DOUBLE PRECISION", "double"),
    ("FLOAT4", "float"),
    ("FLOAT8", "double"),
    ("CHARACTER VARYING", "varchar"),
    ("CHAR VARYING", "varchar"),
    ("CHARACTER", "char"),
    ("NCHAR VARYING", "varchar"),
    ("NCHAR VARCHAR", "varchar"),
    ("NVARCHAR", "varchar"),
    ("NCHAR", "char"),
    ("LONG VARBINARY", "mediumblob"),
    ("LONG VARCHAR", "mediumtext"),
    ("LONG", "mediumtext"),
    ("GEOMCOLLECTION", "geometrycollection"),
    ("BOOLEAN", "bool"),
];

/// Where a FIRST or AFTER clause puts a column.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    First,
    After(String),
}

/// A character set and a collation, either of which may be left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CharsetClause {
    charset: Option<String>,
    collation: Option<String>,
}

impl CharsetClause {
    /// Takes one such clause, if it comes next.
    pub(super) fn eat(&mut self, parser: &mut Parser<'_>) -> bool {
        if parser.eat_any(&["CHARACTER SET", "CHAR SET", "CHARSET"]) {
            self.charset = parser.setting();
        } else if parser.eat("COLLATE") {
            self.collation = parser.setting();
        } else {
            return false;
        }
        true
    }

    pub(super) fn resolve(&self, default: Option<&Collation>, dialect: &Dialect) -> Option<Collation> {
        let of_charset = match &self.charset {
            Some(charset) => dialect.default_collation(charset),
            None => default,
        };
        let Some(name) = &self.collation else { return of_charset.cloned() };
        // MariaDB's newer collations leave out the character set.
        let qualified = || Collation::new(&format!("{}_{name}", of_charset?.charset()));
        [Collation::new(name), qualified()].into_iter().flatten().find(|collation| dialect.has_collation(collation))
    }
}

/// A column as a statement defines it. Its type is not final until the table's default collation is known.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub(super) name: String,
    parts: TypeParts,
    charset_clause: CharsetClause,
    /// Whether it has the BINARY attribute, which picks the character set's `_bin` collation.
    binary_collation: bool,
    pub(super) traits: ColumnTraits,
    /// Whether it was declared NULL in so many words, which matters for a TIMESTAMP.
    pub(super) explicit_null: bool,
    pub(super) default: Option<Literal>,
    pub(super) primary: bool,
    pub(super) unique: bool,
    pub(super) place: Option<Place>,
}

impl Definition {
    /// Parses all that follows the column's name. `None` if any of it is not understood.
    pub(super) fn parse(name: String, parser: &mut Parser<'_>) -> Option<Self> {
        let mut definition = Self { name, ..Self::default() };
        definition.parse_type(parser)?;
        while !parser.is_done() {
            definition.parse_attribute(parser)?;
        }
        Some(definition)
    }

    fn parse_type(&mut self, parser: &mut Parser<'_>) -> Option<()> {
        if parser.eat("NATIONAL") | parser.sees_any(&["NCHAR", "NVARCHAR"]) {
            self.charset_clause.charset = Some("utf8mb3".into());
        }
        let synonym = SYNONYMS.iter().find(|(phrase, _)| parser.eat(phrase));
        let name = synonym.map(|(_, name)| (*name).to_owned()).or_else(|| parser.setting())?;
        let parts = &mut self.parts;
        for item in parser.group().into_iter().flat_map(Parser::items) {
            match item.rest {
                [Token::Number(size)] => parts.sizes.push(size.parse().ok()?),
                [Token::Text(label)] => parts.labels.push(label.clone()),
                [Token::Hex(_)] => parts.labels.push("?".into()),
                _ => return None,
            }
        }
        let session = parser.session;
        parts.name = match (name.as_str(), &parts.sizes[..]) {
            ("bool", _) => {
                parts.sizes = vec![1];
                "tinyint"
            }
            ("serial", _) => {
                parts.unsigned = true;
                self.traits.required = true;
                self.traits.auto_increment = true;
                self.unique = true;
                "bigint"
            }
            ("json", _) if session.dialect.mariadb => {
                self.charset_clause.collation = Some("utf8mb4_bin".into());
                "longtext"
            }
            ("real", _) if session.has_mode(mode::REAL_AS_FLOAT) => "float",
            ("real", _) | ("float", [25..=53]) => "double",
            // The server picks the size for these.
            ("text" | "blob", [_]) => return None,
            (name, _) => name,
        }
        .to_owned();
        Some(())
    }

    fn parse_attribute(&mut self, parser: &mut Parser<'_>) -> Option<()> {
        match () {
            () if self.charset_clause.eat(parser) => {}
            () if parser.eat_any(&["UNSIGNED", "ZEROFILL"]) => self.parts.unsigned = true,
            () if parser.eat("BINARY") => self.binary_collation = true,
            () if parser.eat("NOT NULL") => self.traits.required = true,
            () if parser.eat("NULL") => {
                self.traits.required = false;
                self.explicit_null = true;
            }
            () if parser.eat("DEFAULT") => self.default = Some(Literal::parse(parser)?),
            () if parser.eat("ON UPDATE") => drop(Literal::parse(parser)?),
            () if parser.eat("AUTO_INCREMENT") => {
                self.traits.auto_increment = true;
                self.traits.required = true;
            }
            () if parser.eat_any(&["UNIQUE KEY", "UNIQUE"]) => self.unique = true,
            () if parser.eat_any(&["PRIMARY KEY", "KEY"]) => {
                self.primary = true;
                self.traits.required = true;
            }
            () if parser.eat_any(&["GENERATED ALWAYS AS", "AS"]) => {
                self.traits.generated = parser.group().map(|_| true)?
            }
            () if parser.eat("CHECK") => drop(parser.group()?),
            () if parser.eat("CONSTRAINT") => drop(parser.sees_any(&["CHECK"]) || parser.name().is_some()),
            () if parser.eat_any(&["COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID"]) => drop(parser.setting()?),
            () if parser.eat("COMPRESSED") => drop(parser.eat_symbol('=') && parser.take().is_some()),
            () if parser.eat("FIRST") => self.place = Some(Place::First),
            () if parser.eat("AFTER") => self.place = Some(Place::After(parser.name()?)),
            () if parser.eat("REFERENCES") => while !parser.sees_any(&["FIRST", "AFTER"]) && parser.take().is_some() {},
            () if parser.eat_any(&[
                "SIGNED",
                "VISIBLE",
                "INVISIBLE",
                "VIRTUAL",
                "STORED",
                "PERSISTENT",
                "ENFORCED",
                "NOT ENFORCED",
            ]) => {}
            () => return None,
        }
        Some(())
    }

    /// The column's type, in a table with this default collation.
    pub(super) fn kind(&self, default: Option<&Collation>, dialect: &Dialect) -> Option<ColumnType> {
        let mut collation = self.charset_clause.resolve(default, dialect);
        if self.binary_collation && collation != Some(Collation::binary()) {
            collation = Collation::new(&format!("{}_bin", collation?.charset()));
        }
        let mut parts = TypeParts { collation, ..self.parts.clone() };
        if parts.collation != Some(Collation::binary()) {
            parts.labels.iter_mut().for_each(|label| label.truncate(label.trim_end_matches(' ').len()));
        }
        ColumnType::from_parts(parts)
    }

    /// Whether it is a FLOAT(M,D) or DOUBLE(M,D). Those round what they are given, which their `ColumnType` does not
    /// show.
    pub(super) fn rounds(&self) -> bool {
        matches!(self.parts.name.as_str(), "float" | "double") && self.parts.sizes.len() == 2
    }

    pub(super) fn is_unsigned(&self) -> bool {
        self.parts.unsigned
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ddl::parse_catalog_type;
    use crate::fixtures::dialect;

    fn kind(text: &str, mariadb: bool) -> Option<String> {
        parse_catalog_type(text, Collation::new("utf8mb4_general_ci"), &dialect(mariadb)).map(|kind| kind.to_string())
    }

    #[test]
    fn each_spelling_gives_the_type_that_the_server_makes_of_it() {
        for (text, canonical) in [
            ("BOOLEAN", "tinyint(1)"),
            ("SERIAL", "bigint unsigned"),
            ("INTEGER(6) ZEROFILL", "int unsigned"),
            ("NUMERIC(5)", "decimal(5,0)"),
            ("REAL", "double"),
            ("FLOAT(24)", "float"),
            ("FLOAT(25)", "double"),
            ("LONG VARBINARY", "mediumblob"),
            ("NATIONAL CHARACTER VARYING(5)", "varchar(5) collate utf8mb3_general_ci"),
            ("VARCHAR(5) BINARY", "varchar(5) collate utf8mb4_bin"),
            ("VARCHAR(5) CHARACTER SET binary", "varbinary(5)"),
            ("TEXT CHARSET utf8mb4", "text collate utf8mb4_0900_ai_ci"),
            (r"ENUM('a  ', 'it\'s')", "enum('a','it''s') collate utf8mb4_general_ci"),
            ("JSON", "json"),
        ] {
            assert_eq!(kind(text, false).as_deref(), Some(canonical), "{text}");
        }
        assert_eq!(kind("JSON", true).as_deref(), Some("longtext collate utf8mb4_bin"));
    }

    #[test]
    fn what_only_the_server_can_settle_is_not_guessed() {
        for text in ["TEXT(100)", "VARCHAR(5) COLLATE unheard_of", "INT SPARKLING", "MONEY"] {
            assert_eq!(kind(text, false), None, "{text}");
        }
    }
}
