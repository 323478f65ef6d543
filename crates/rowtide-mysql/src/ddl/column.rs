//! A column's definition.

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

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    First,
    After(String),
}

/// A character set and a collation, either of which may be left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Alphabet {
    charset: Option<String>,
    collation: Option<String>,
}

impl Alphabet {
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

#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub(super) name: String,
    parts: TypeParts,
    alphabet: Alphabet,
    binary_collation: bool,
    pub(super) traits: ColumnTraits,
    pub(super) said_null: bool,
    pub(super) default: Option<Literal>,
    pub(super) primary: bool,
    pub(super) unique: bool,
    pub(super) place: Option<Place>,
}

impl Definition {
    /// `None` if anything in it is unknown to us.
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
            self.alphabet.charset = Some("utf8mb3".into());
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
                (parts.unsigned, self.traits.required, self.traits.auto_increment, self.unique) =
                    (true, true, true, true);
                "bigint"
            }
            ("json", _) if session.dialect.mariadb => {
                self.alphabet.collation = Some("utf8mb4_bin".into());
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
            () if self.alphabet.eat(parser) => {}
            () if parser.eat_any(&["UNSIGNED", "ZEROFILL"]) => self.parts.unsigned = true,
            () if parser.eat("BINARY") => self.binary_collation = true,
            () if parser.eat("NOT NULL") => self.traits.required = true,
            () if parser.eat("NULL") => (self.traits.required, self.said_null) = (false, true),
            () if parser.eat("DEFAULT") => self.default = Some(Literal::parse(parser)?),
            () if parser.eat("ON UPDATE") => drop(Literal::parse(parser)?),
            () if parser.eat("AUTO_INCREMENT") => (self.traits.auto_increment, self.traits.required) = (true, true),
            () if parser.eat_any(&["UNIQUE KEY", "UNIQUE"]) => self.unique = true,
            () if parser.eat_any(&["PRIMARY KEY", "KEY"]) => (self.primary, self.traits.required) = (true, true),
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
        let mut collation = self.alphabet.resolve(default, dialect);
        if self.binary_collation && collation != Some(Collation::binary()) {
            collation = Collation::new(&format!("{}_bin", collation?.charset()));
        }
        let mut parts = TypeParts { collation, ..self.parts.clone() };
        if parts.collation != Some(Collation::binary()) {
            parts.labels.iter_mut().for_each(|label| label.truncate(label.trim_end_matches(' ').len()));
        }
        ColumnType::from_parts(parts)
    }

    /// FLOAT(M,D) and DOUBLE(M,D) round what they are given, which their `ColumnType` does not show.
    pub(super) fn rounds(&self) -> bool {
        matches!(self.parts.name.as_str(), "float" | "double") && self.parts.sizes.len() == 2
    }

    pub(super) fn is_unsigned(&self) -> bool {
        self.parts.unsigned
    }
}
