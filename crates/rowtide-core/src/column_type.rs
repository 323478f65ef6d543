//! Column types, their canonical spelling, and which changes between them keep every value.
//!
//! They are those of MySQL and MariaDB, and [`PgType`]. Messages, states and targets store the spelling, so it must not change.

use crate::{Collation, PgType};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::fmt;

const INTEGERS: [(&str, u8); 5] = [("tinyint", 1), ("smallint", 2), ("mediumint", 3), ("int", 4), ("bigint", 8)];
const SIZE_PREFIXES: [&str; 4] = ["tiny", "", "medium", "long"];
/// The names of the geometry types, indexed by the number that the binlog gives each.
pub const SHAPES: [&str; 8] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geometrycollection",
];

/// A column's type, without what has no effect on its values, such as a display width.
///
/// `Display` writes it as SQL, and [`ColumnType::parse`] reads that back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// An integer type, from TINYINT to BIGINT.
    Int {
        /// The width: 1, 2, 3, 4 or 8.
        bytes: u8,
        /// Whether the range starts at 0.
        unsigned: bool,
        /// Whether it was declared as a signed `TINYINT(1)`, which is what BOOLEAN stands for.
        boolean: bool,
    },
    /// An exact number. Its values are text, with all digits of the scale.
    Decimal {
        /// The number of digits in all, from 1 to 65.
        precision: u8,
        /// How many of those digits follow the point.
        scale: u8,
    },
    /// A 32-bit float. Its values are printed as the double that equals them.
    Float,
    /// A 64-bit float.
    Double,
    /// A field of this many bits, up to 64. Its values are unsigned numbers.
    Bit(u8),
    /// A year from 1901 to 2155, or 0.
    Year,
    /// A date, whose year, month or day may be zero.
    Date,
    /// A signed duration of up to 838 hours, with this many fractional digits.
    Time(u8),
    /// A date and time in no zone, with this many fractional digits.
    DateTime(u8),
    /// An instant, printed in UTC with this many fractional digits.
    Timestamp(u8),
    /// Text of a fixed length. Its values come without the padding.
    Char {
        /// The length in characters, up to 255.
        length: u32,
        /// How the source encodes and compares the text.
        collation: Collation,
    },
    /// Text of a bounded length.
    VarChar {
        /// The most characters that a value may have.
        length: u32,
        /// How the source encodes and compares the text.
        collation: Collation,
    },
    /// One of the four TEXT types.
    Text {
        /// How many bytes hold a value's length: 1 for TINYTEXT, up to 4 for LONGTEXT.
        size: u8,
        /// How the source encodes and compares the text.
        collation: Collation,
    },
    /// Exactly this many bytes. Shorter values are padded with zeros.
    Binary(u32),
    /// At most this many bytes.
    VarBinary(u32),
    /// One of the four BLOB types.
    Blob {
        /// How many bytes hold a value's length: 1 for TINYBLOB, up to 4 for LONGBLOB.
        size: u8,
    },
    /// One label from a list. Its values are the label's text, or empty for an invalid one.
    Enum {
        /// The labels in their declared order. The source numbers them from 1.
        labels: Vec<String>,
        /// How the source encodes and compares the labels.
        collation: Collation,
    },
    /// Any number of labels from a list. Its values are the labels, joined by commas.
    Set {
        /// Up to 64 labels in their declared order. The first has the lowest bit.
        labels: Vec<String>,
        /// How the source encodes and compares the labels.
        collation: Collation,
    },
    /// MySQL's binary JSON. Its values are the text that the server would print.
    Json,
    /// A spatial type, named by one of [`SHAPES`]. Its values are a little-endian 32-bit SRID, followed by WKB.
    Geometry(&'static str),
    /// Up to this many little-endian 32-bit floats.
    Vector(u32),
    /// MariaDB's UUID. Its values are text with hyphens.
    Uuid,
    /// MariaDB's IPv4 address. Its values are dotted text.
    Inet4,
    /// MariaDB's IPv6 address. Its values are the text that the server would print.
    Inet6,
    /// A type of PostgreSQL. It is spelt with `pg ` in front, which is no SQL.
    Postgres(Box<PgType>),
}

/// Which kind of cell a type's values take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Values are [`Cell::Number`](crate::Cell::Number).
    Number,
    /// Values are [`Cell::Text`](crate::Cell::Text), or [`Cell::Inexact`](crate::Cell::Inexact).
    Text,
    /// Values are [`Cell::Bytes`](crate::Cell::Bytes).
    Bytes,
}

/// A type as SQL spells it, taken apart for [`ColumnType::from_parts`].
#[derive(Clone, Debug, Default)]
pub struct TypeParts {
    /// The canonical name in lower case: `int`, and not `INTEGER`.
    pub name: String,
    /// The numbers in parentheses after the name. Missing ones take MySQL's defaults.
    pub sizes: Vec<u32>,
    /// The labels of an ENUM or SET, without their quotes.
    pub labels: Vec<String>,
    /// Whether it was declared UNSIGNED. Only integer types keep this.
    pub unsigned: bool,
    /// The collation, which text types, ENUM and SET must have. Other types ignore it.
    pub collation: Option<Collation>,
}

impl ColumnType {
    /// Builds the type. `None` if the name is not supported, a size is out of range, or a needed part is missing.
    pub fn from_parts(parts: TypeParts) -> Option<Self> {
        let TypeParts { name, sizes, labels, unsigned, collation } = parts;
        let first = sizes.first().copied();
        let small = |size: Option<u32>, default: u32, most: u32| {
            Some(size.unwrap_or(default)).filter(|size| *size <= most).map(|size| size as u8)
        };
        let sized = |suffix: &str| {
            let prefix = name.strip_suffix(suffix)?;
            SIZE_PREFIXES.iter().position(|known| *known == prefix).map(|index| index as u8 + 1)
        };
        let binary = collation == Some(Collation::binary());
        if let Some(&(_, bytes)) = INTEGERS.iter().find(|(known, _)| *known == name) {
            return Some(Self::Int { bytes, unsigned, boolean: bytes == 1 && !unsigned && first == Some(1) });
        }
        if let Some(shape) = SHAPES.iter().find(|known| **known == name) {
            return Some(Self::Geometry(shape));
        }
        if let Some(size) = sized("blob").or(sized("text").filter(|_| binary)) {
            return Some(Self::Blob { size });
        }
        if let Some(size) = sized("text") {
            return Some(Self::Text { size, collation: collation? });
        }
        Some(match name.as_str() {
            "decimal" => {
                let precision = small(first, 10, 65).filter(|precision| *precision > 0)?;
                Self::Decimal { precision, scale: small(sizes.get(1).copied(), 0, precision.into())? }
            }
            "float" => Self::Float,
            "double" => Self::Double,
            "bit" => Self::Bit(small(first, 1, 64)?),
            // MariaDB's YEAR(2) does not show its century to a query.
            "year" if first != Some(2) => Self::Year,
            "date" => Self::Date,
            "time" => Self::Time(small(first, 0, 6)?),
            "datetime" => Self::DateTime(small(first, 0, 6)?),
            "timestamp" => Self::Timestamp(small(first, 0, 6)?),
            "char" if !binary => Self::Char { length: small(first, 1, 255)?.into(), collation: collation? },
            "varchar" if !binary => Self::VarChar { length: first?, collation: collation? },
            "binary" | "char" => Self::Binary(small(first, 1, 255)?.into()),
            "varbinary" | "varchar" => Self::VarBinary(first?),
            "enum" if !labels.is_empty() => Self::Enum { labels, collation: collation? },
            "set" if (1..=64).contains(&labels.len()) => Self::Set { labels, collation: collation? },
            "json" => Self::Json,
            "vector" => Self::Vector(first.unwrap_or(2048)),
            "uuid" => Self::Uuid,
            "inet4" => Self::Inet4,
            "inet6" => Self::Inet6,
            _ => return None,
        })
    }

    /// Reads what `Display` writes. `None` for text that is no such type, so that a message cannot smuggle in SQL.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(name) = text.strip_prefix("pg ") {
            return Some(Self::postgres(name));
        }
        let (name, mut rest) = text.split_at(text.find(['(', ' ']).unwrap_or(text.len()));
        let mut parts = TypeParts { name: name.to_owned(), ..TypeParts::default() };
        if rest.starts_with("('") {
            while let Some(quoted) = rest.strip_prefix("('").or(rest.strip_prefix(",'")) {
                let (label, after) = unquote(quoted)?;
                parts.labels.push(label);
                rest = after;
            }
            rest = rest.strip_prefix(')')?;
        } else if let Some(inside) = rest.strip_prefix('(') {
            let (sizes, after) = inside.split_once(')')?;
            parts.sizes = sizes.split(',').map(|size| size.parse().ok()).collect::<Option<_>>()?;
            rest = after;
        }
        match rest {
            "" => {}
            " unsigned" => parts.unsigned = true,
            _ => parts.collation = Some(Collation::new(rest.strip_prefix(" collate ")?)?),
        }
        Self::from_parts(parts)
    }

    /// The type of PostgreSQL with this name.
    pub fn postgres(name: &str) -> Self {
        Self::Postgres(Box::new(PgType::new(name)))
    }

    /// Itself, if it is a type of PostgreSQL.
    #[inline]
    pub fn as_postgres(&self) -> Option<&PgType> {
        if let Self::Postgres(kind) = self { Some(kind) } else { None }
    }

    /// Itself, or for a type of PostgreSQL, the [nearest](PgType::nearest) of the others.
    #[inline]
    pub fn nearest(&self) -> &Self {
        self.as_postgres().map_or(self, |kind| &kind.nearest)
    }

    /// The kind of cell that its values take, when they are not NULL. PostgreSQL's `NaN` and infinities are text.
    pub fn encoding(&self) -> Encoding {
        match self.nearest() {
            Self::Int { .. } | Self::Float | Self::Double | Self::Bit(_) | Self::Year => Encoding::Number,
            Self::Binary(_) | Self::VarBinary(_) | Self::Blob { .. } | Self::Geometry(_) | Self::Vector(_) => {
                Encoding::Bytes
            }
            _ => Encoding::Text,
        }
    }

    /// The collation of a text type, an ENUM or a SET. `None` for all others.
    pub fn collation(&self) -> Option<&Collation> {
        match self {
            Self::Char { collation, .. }
            | Self::VarChar { collation, .. }
            | Self::Text { collation, .. }
            | Self::Enum { collation, .. }
            | Self::Set { collation, .. } => Some(collation),
            _ => None,
        }
    }

    /// The number that the server stores for this value: an ENUM's index from 1, or a SET's bit mask. Unknown labels
    /// and other types give 0.
    pub fn number_of_labels(&self, text: &[u8]) -> u64 {
        let place = |labels: &[String], label: &[u8]| labels.iter().position(|known| known.as_bytes() == label);
        match self {
            Self::Enum { labels, .. } => place(labels, text).map_or(0, |place| place as u64 + 1),
            Self::Set { labels, .. } => text
                .split(|byte| *byte == b',')
                .filter_map(|label| place(labels, label))
                .fold(0, |mask, bit| mask | 1 << bit),
            _ => 0,
        }
    }

    /// The same type with another collation. A type that has no collation is returned as it is.
    pub fn with_collation(&self, collation: Collation) -> Self {
        match self.clone() {
            Self::Char { length, .. } => Self::Char { length, collation },
            Self::VarChar { length, .. } => Self::VarChar { length, collation },
            Self::Text { size, .. } => Self::Text { size, collation },
            Self::Enum { labels, .. } => Self::Enum { labels, collation },
            Self::Set { labels, .. } => Self::Set { labels, collation },
            other => other,
        }
    }

    /// The text to append to each value when a column changes from this type to `wider`. `None` if some value might not
    /// survive the change.
    ///
    /// The text is empty unless fractional digits are added: from `decimal(5,0)` to `decimal(8,2)` it is `.00`. The
    /// relation is transitive, so a target may skip revisions.
    pub fn widening_to(&self, wider: &Self) -> Option<String> {
        use ColumnType::*;
        let more_digits = |from: u8, to: u8| {
            let point = if from == 0 && to > 0 { "." } else { "" };
            to.checked_sub(from).map(|zeros| point.to_owned() + &"0".repeat(zeros.into()))
        };
        let holds = match (self, wider) {
            _ if self == wider => true,
            _ if self.collation().zip(wider.collation()).is_some_and(|(old, new)| !old.widens_to(new)) => false,
            (Int { bytes: a, unsigned: was, .. }, Int { bytes: b, unsigned: is, .. }) => {
                if was == is {
                    a <= b
                } else {
                    *was && a < b
                }
            }
            (Decimal { precision: p, scale: s }, Decimal { precision: q, scale: t }) if p - s <= q - t => {
                return more_digits(*s, *t);
            }
            (Time(a), Time(b)) | (DateTime(a), DateTime(b)) | (Timestamp(a), Timestamp(b)) => {
                return more_digits(*a, *b);
            }
            (Float, Double) => true,
            (Postgres(old), Postgres(new)) => old.widens_to(new),
            (Bit(a), Bit(b)) | (Text { size: a, .. }, Text { size: b, .. }) | (Blob { size: a }, Blob { size: b }) => {
                a <= b
            }
            (Char { length: a, .. }, Char { length: b, .. } | VarChar { length: b, .. })
            | (VarChar { length: a, .. }, VarChar { length: b, .. })
            | (Binary(a) | VarBinary(a), VarBinary(b)) => a <= b,
            (Char { length, .. } | VarChar { length, .. }, Text { size, .. }) => *size > 1 || *length < 64,
            (Binary(length) | VarBinary(length), Blob { size }) => *size > 1 || *length < 256,
            (Enum { labels: a, .. }, Enum { labels: b, .. }) | (Set { labels: a, .. }, Set { labels: b, .. }) => {
                b.starts_with(a)
            }
            _ => false,
        };
        holds.then(String::new)
    }
}

/// Reads a label up to its closing quote, and gives the text after that.
fn unquote(mut text: &str) -> Option<(String, &str)> {
    let mut label = String::new();
    loop {
        let (piece, rest) = text.split_once('\'')?;
        label.push_str(piece);
        let Some(more) = rest.strip_prefix('\'') else { return Some((label, rest)) };
        label.push('\'');
        text = more;
    }
}

/// Valid SQL under `NO_BACKSLASH_ESCAPES`.
impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |labels: &[String]| {
            labels.iter().map(|label| format!("'{}'", label.replace('\'', "''"))).collect::<Vec<_>>().join(",")
        };
        let fraction = |digits: &u8| if *digits == 0 { String::new() } else { format!("({digits})") };
        let prefix = |size: &u8| SIZE_PREFIXES[usize::from(*size).clamp(1, 4) - 1];
        match self {
            Self::Int { boolean: true, .. } => write!(f, "tinyint(1)"),
            Self::Int { bytes, unsigned, .. } => {
                let name = INTEGERS.iter().find(|(_, size)| size == bytes).map_or("bigint", |(name, _)| name);
                write!(f, "{name}{}", if *unsigned { " unsigned" } else { "" })
            }
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Float => write!(f, "float"),
            Self::Double => write!(f, "double"),
            Self::Bit(bits) => write!(f, "bit({bits})"),
            Self::Year => write!(f, "year"),
            Self::Date => write!(f, "date"),
            Self::Time(digits) => write!(f, "time{}", fraction(digits)),
            Self::DateTime(digits) => write!(f, "datetime{}", fraction(digits)),
            Self::Timestamp(digits) => write!(f, "timestamp{}", fraction(digits)),
            Self::Char { length, .. } => write!(f, "char({length})"),
            Self::VarChar { length, .. } => write!(f, "varchar({length})"),
            Self::Text { size, .. } => write!(f, "{}text", prefix(size)),
            Self::Binary(length) => write!(f, "binary({length})"),
            Self::VarBinary(length) => write!(f, "varbinary({length})"),
            Self::Blob { size } => write!(f, "{}blob", prefix(size)),
            Self::Enum { labels, .. } => write!(f, "enum({})", quoted(labels)),
            Self::Set { labels, .. } => write!(f, "set({})", quoted(labels)),
            Self::Json => write!(f, "json"),
            Self::Geometry(shape) => write!(f, "{shape}"),
            Self::Vector(length) => write!(f, "vector({length})"),
            Self::Uuid => write!(f, "uuid"),
            Self::Inet4 => write!(f, "inet4"),
            Self::Inet6 => write!(f, "inet6"),
            Self::Postgres(kind) => write!(f, "pg {}", kind.name()),
        }?;
        self.collation().map_or(Ok(()), |collation| write!(f, " collate {}", collation.name()))
    }
}

impl Serialize for ColumnType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ColumnType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| de::Error::custom(format!("{text:?} is not a column type")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TYPES: [&str; 22] = [
        "tinyint(1)",
        "smallint",
        "int",
        "int unsigned",
        "bigint",
        "decimal(5,0)",
        "decimal(8,2)",
        "decimal(9,3)",
        "datetime",
        "datetime(3)",
        "char(5) collate utf8mb3_bin",
        "varchar(60) collate utf8mb4_bin",
        "varchar(70) collate utf8mb4_bin",
        "tinytext collate utf8mb4_bin",
        "text collate utf8mb4_general_ci",
        "text collate latin1_bin",
        "binary(4)",
        "varbinary(300)",
        "tinyblob",
        "longblob",
        "enum('it''s','a,b)','') collate utf8mb4_bin",
        "point",
    ];

    #[test]
    fn types_read_back_as_written() {
        for text in TYPES {
            assert_eq!(ColumnType::parse(text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn sql_cannot_hide_in_a_type() {
        for text in ["int; DROP TABLE t", "text collate a b", "enum('a'), x int", "decimal(2,3)", "varchar(1)"] {
            assert_eq!(ColumnType::parse(text), None, "{text}");
        }
    }

    #[test]
    fn missing_sizes_take_mysqls_defaults_and_display_widths_are_dropped() {
        for (declared, canonical) in [
            ("decimal", "decimal(10,0)"),
            ("bit", "bit(1)"),
            ("int(11)", "int"),
            ("tinyint(1) unsigned", "tinyint unsigned"),
            ("year(4)", "year"),
            ("char collate UTF8_BIN", "char(1) collate utf8mb3_bin"),
            ("varchar(9) collate binary", "varbinary(9)"),
            ("mediumtext collate binary", "mediumblob"),
        ] {
            assert_eq!(ColumnType::parse(declared).unwrap().to_string(), canonical);
        }
        for text in ["decimal(66,0)", "bit(65)", "time(7)", "binary(256)", "year(2)"] {
            assert_eq!(ColumnType::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_type_widens_only_if_every_value_survives() {
        for (old, new, gain) in [
            ("int", "bigint", Some("")),
            ("int unsigned", "bigint", Some("")),
            ("int unsigned", "int", None),
            ("int", "bigint unsigned", None),
            ("decimal(5,0)", "decimal(8,2)", Some(".00")),
            ("decimal(5,1)", "decimal(5,2)", None),
            ("datetime(3)", "datetime(6)", Some("000")),
            ("datetime(3)", "datetime", None),
            ("binary(4)", "binary(8)", None),
            ("varchar(63) collate utf8mb4_bin", "tinytext collate utf8mb4_bin", Some("")),
            ("varchar(64) collate utf8mb4_bin", "tinytext collate utf8mb4_bin", None),
            ("varchar(5) collate utf8mb4_bin", "char(9) collate utf8mb4_bin", None),
            ("text collate utf8mb4_bin", "text collate utf8mb3_bin", None),
            ("enum('a') collate latin1_bin", "enum('a','b') collate latin1_bin", Some("")),
            ("enum('a') collate latin1_bin", "enum('b','a') collate latin1_bin", None),
        ] {
            let found = ColumnType::parse(old).unwrap().widening_to(&ColumnType::parse(new).unwrap());
            assert_eq!(found.as_deref(), gain, "{old} to {new}");
        }
    }

    #[test]
    fn labels_are_numbered_as_mysql_stores_them() {
        let one = ColumnType::parse("enum('a','b','c') collate latin1_bin").unwrap();
        let many = ColumnType::parse("set('a','b','c') collate latin1_bin").unwrap();
        assert_eq!(["", "a", "c"].map(|text| one.number_of_labels(text.as_bytes())), [0, 1, 3]);
        assert_eq!(["", "c", "a,c"].map(|text| many.number_of_labels(text.as_bytes())), [0, 4, 5]);
    }

    #[test]
    fn widening_is_transitive() {
        let types = TYPES.map(|text| ColumnType::parse(text).unwrap());
        for (a, b) in types.iter().flat_map(|a| types.iter().map(move |b| (a, b))) {
            for c in &types {
                if let (Some(first), Some(second)) = (a.widening_to(b), b.widening_to(c)) {
                    assert_eq!(a.widening_to(c), Some(first + &second), "{a} to {b} to {c}");
                }
            }
        }
    }
}
