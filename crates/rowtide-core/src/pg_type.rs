//! PostgreSQL's column types, and the cells that their values take.
//!
//! A value is the server's own text, unless JSON has a better form for it: integers, finite floats, booleans and bytes.

use crate::{Cell, Collation, ColumnType, RowWriter, write_double};

/// The built-in types that are always there, and whose values are plain text to us.
const PLAIN: &str = "inet,cidr,macaddr,macaddr8,xml,point,line,lseg,box,path,polygon,circle,tsvector,tsquery,oid,name,\
    int4range,int8range,numrange,tsrange,tstzrange,daterange,pg_lsn,jsonpath,\"char\"";
const INTERVAL_WORDS: [&str; 8] = ["interval", "year", "month", "day", "hour", "minute", "second", "to"];

/// A type as `format_type` spells it with an empty search path. A domain stands as its base type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PgType {
    name: String,
    /// The name without its modifier, and without `[]`.
    base: String,
    /// What stands in parentheses.
    modifier: String,
    /// What kind of values it has.
    pub class: PgClass,
    /// The type of MySQL that is closest. It holds all [usual](PgType::is_usual) values.
    pub nearest: ColumnType,
}

/// What rowtide knows of a type's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the type of that name")]
pub enum PgClass {
    Boolean,
    /// With its width in bytes.
    Int(u8),
    /// With its width in bytes.
    Float(u8),
    Numeric,
    Money,
    /// `text` and `character varying`.
    Text,
    Char,
    Bytea,
    Date,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Json,
    Jsonb,
    Bit,
    VarBit,
    /// Of any other type.
    Array,
    /// Another type that every server has.
    Plain,
    /// One that a server may lack, such as an enum.
    Custom,
}

fn class_of(base: &str) -> PgClass {
    use PgClass::*;
    match base {
        "boolean" => Boolean,
        "smallint" => Int(2),
        "integer" => Int(4),
        "bigint" => Int(8),
        "real" => Float(4),
        "double precision" => Float(8),
        "numeric" => Numeric,
        "money" => Money,
        "text" | "character varying" => Text,
        "character" | "bpchar" => Char,
        "bytea" => Bytea,
        "date" => Date,
        "time without time zone" => Time,
        "time with time zone" => TimeTz,
        "timestamp without time zone" => Timestamp,
        "timestamp with time zone" => TimestampTz,
        "uuid" => Uuid,
        "json" => Json,
        "jsonb" => Jsonb,
        "bit" | "\"bit\"" => Bit,
        "bit varying" => VarBit,
        _ if base.starts_with("interval") && base.split(' ').all(|word| INTERVAL_WORDS.contains(&word)) => Interval,
        _ if PLAIN.split(',').any(|plain| plain == base) => Plain,
        _ => Custom,
    }
}

impl PgType {
    /// Any name is a type. Only that of a [built-in](PgType::is_built_in) one is safe in SQL.
    pub fn new(name: &str) -> Self {
        let scalar = name.strip_suffix("[]").unwrap_or(name);
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b",-".contains(&byte));
        let parts = scalar.rsplit_once('(').and_then(|(head, rest)| Some((head, rest.split_once(')')?)));
        let (head, (modifier, tail)) = parts
            .filter(|(_, (modifier, tail))| is_plain(modifier) && !tail.contains('"'))
            .unwrap_or((scalar, ("", "")));
        let base = format!("{head}{tail}");
        let class = if scalar == name { class_of(&base) } else { PgClass::Array };
        let mut kind = Self { name: name.into(), base, modifier: modifier.into(), class, nearest: ColumnType::Json };
        kind.nearest = kind.find_nearest();
        kind
    }

    fn find_nearest(&self) -> ColumnType {
        let collation = Collation::new("utf8mb4_0900_bin").unwrap_or(Collation::binary());
        match (self.class, self.sizes()) {
            (PgClass::Boolean, _) => ColumnType::Int { bytes: 1, unsigned: false, boolean: true },
            (PgClass::Int(bytes), _) => ColumnType::Int { bytes, unsigned: false, boolean: false },
            (PgClass::Float(_), _) => ColumnType::Double,
            (PgClass::Numeric, [Some(precision @ 1..=65), Some(scale @ 0..=30)]) if scale <= precision => {
                ColumnType::Decimal { precision: precision as u8, scale: scale as u8 }
            }
            (PgClass::Text | PgClass::Char, [Some(length @ 1..16_384), _]) => {
                ColumnType::VarChar { length: length as u32, collation }
            }
            (PgClass::Uuid, _) => ColumnType::VarChar { length: 36, collation },
            (PgClass::Bytea, _) => ColumnType::Blob { size: 4 },
            (PgClass::Date, _) => ColumnType::Date,
            (PgClass::Time, _) => ColumnType::Time(6),
            (PgClass::Timestamp | PgClass::TimestampTz, _) => ColumnType::DateTime(6),
            (PgClass::Jsonb, _) => ColumnType::Json,
            _ => ColumnType::Text { size: 4, collation },
        }
    }

    /// Its whole name, such as `numeric(12,2)[]`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the type or of its elements, without the modifier.
    pub fn base(&self) -> &str {
        &self.base
    }

    /// The numbers in parentheses.
    pub fn sizes(&self) -> [Option<i32>; 2] {
        let mut numbers = self.modifier.split(',').map(|number| number.parse().ok());
        [numbers.next().flatten(), numbers.next().flatten()]
    }

    /// The type of an array's elements. Any other type is its own.
    pub fn element(&self) -> Self {
        Self::new(self.name.strip_suffix("[]").unwrap_or(&self.name))
    }

    /// Whether every server has it.
    pub fn is_built_in(&self) -> bool {
        class_of(&self.base) != PgClass::Custom
    }

    /// The same type under another name for its base.
    pub fn with_base(&self, base: &str) -> Self {
        let modifier = if self.modifier.is_empty() { String::new() } else { format!("({})", self.modifier) };
        Self::new(&format!("{base}{modifier}{}", if self.class == PgClass::Array { "[]" } else { "" }))
    }

    /// The name for a cast that cuts no value short. `character` and `bit` alone would mean a length of 1.
    pub fn cast(&self) -> String {
        let base = match class_of(&self.base) {
            PgClass::Char => "bpchar",
            PgClass::Bit => "\"bit\"",
            PgClass::Interval => "interval",
            _ => &self.base,
        };
        format!("{base}{}", if self.class == PgClass::Array { "[]" } else { "" })
    }

    /// Whether every value is one of `wider` too, and reads the same there.
    pub fn widens_to(&self, wider: &Self) -> bool {
        use PgClass::*;
        let [size, scale] = self.sizes();
        let [wider_size, wider_scale] = wider.sizes();
        let has_room = size.unwrap_or(i32::MAX) <= wider_size.unwrap_or(i32::MAX) && scale == wider_scale;
        match (self.class, wider.class) {
            (Int(bytes), Int(more)) => bytes <= more,
            (Text | Numeric | Time | TimeTz | Timestamp | TimestampTz | VarBit, class) => {
                class == self.class && has_room
            }
            _ => self == wider,
        }
    }

    /// Appends the cell for the server's text. `None` if that is no value of this type.
    #[inline]
    pub fn push_value(&self, out: &mut Vec<u8>, text: &[u8]) -> Option<()> {
        match (self.class, text) {
            (PgClass::Int(_), _) => {
                let digits = text.strip_prefix(b"-").unwrap_or(text);
                (!digits.is_empty() && digits.iter().all(u8::is_ascii_digit)).then_some(())?;
                out.push_cell(Cell::Number(text));
            }
            (PgClass::Boolean, b"t" | b"true" | b"1") => out.push_cell(Cell::Number(b"true")),
            (PgClass::Boolean, b"f" | b"false" | b"0") => out.push_cell(Cell::Number(b"false")),
            (PgClass::Boolean, _) => return None,
            (PgClass::Float(_), b"NaN" | b"Infinity" | b"-Infinity") => out.push_cell(Cell::Text(text)),
            (PgClass::Float(_), _) => {
                let value = str::from_utf8(text).ok()?.parse().ok().filter(|value: &f64| value.is_finite())?;
                out.push_number(|out| write_double(out, value));
            }
            (PgClass::Bytea, _) => {
                let digits = text.strip_prefix(b"\\x")?;
                out.push_bytes(|out| {
                    let start = out.len();
                    out.resize(start + digits.len() / 2, 0);
                    hex::decode_to_slice(digits, &mut out[start..]).ok()
                })?;
            }
            _ if text.is_ascii() || simdutf8::basic::from_utf8(text).is_ok() => out.push_cell(Cell::Text(text)),
            // Only a database in SQL_ASCII holds such bytes.
            _ => out.push_inexact(text, |out| out.extend(String::from_utf8_lossy(text).bytes())),
        }
        Some(())
    }

    /// Whether the [nearest](PgType::nearest) type has this value. It lacks `NaN`, `infinity`, and years before 1 and
    /// past 9999.
    pub fn is_usual(&self, cell: Cell<'_>) -> bool {
        match (cell, &self.nearest) {
            (Cell::Text(_), ColumnType::Double) => false,
            (Cell::Text(text), ColumnType::Decimal { .. }) => crate::is_number(text),
            (Cell::Text(text), ColumnType::Date | ColumnType::DateTime(_)) => {
                text.get(4) == Some(&b'-') && !text.ends_with(b"BC")
            }
            _ => true,
        }
    }
}

/// The elements of an array's text, of all its dimensions in turn, with `None` for NULL. `None` if it is no array.
pub fn array_elements(text: &[u8]) -> Option<Vec<Option<Vec<u8>>>> {
    let start = if text.starts_with(b"[") { text.iter().position(|byte| *byte == b'=')? + 1 } else { 0 };
    let mut bytes = text[start..].strip_prefix(b"{")?.iter().copied().peekable();
    let is_punctuation = |byte: &u8| b"{},".contains(byte);
    let mut elements = Vec::new();
    loop {
        while bytes.next_if(is_punctuation).is_some() {}
        if bytes.peek().is_none() {
            return Some(elements);
        }
        let is_quoted = bytes.next_if_eq(&b'"').is_some();
        let mut element = Vec::new();
        while let Some(byte) = bytes.next_if(|byte| is_quoted || !is_punctuation(byte)) {
            match byte {
                b'"' => break,
                b'\\' => element.extend(bytes.next()),
                _ => element.push(byte),
            }
        }
        elements.push(Some(element).filter(|element| is_quoted || element != b"NULL"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;

    #[test]
    fn a_name_is_taken_apart_and_only_known_words_count_as_built_in() {
        for (name, cast, is_built_in) in [
            ("timestamp(3) with time zone", "timestamp with time zone", true),
            ("character(4)[]", "bpchar[]", true),
            ("interval day to second(3)", "interval", true),
            ("public.vector(3)", "public.vector", false),
            ("public.\"a(b)\"", "public.\"a(b)\"", false),
            ("integer(1); DROP TABLE t", "integer; DROP TABLE t", false),
            ("integer(1;2)", "integer(1;2)", false),
        ] {
            let kind = PgType::new(name);
            assert_eq!((kind.cast().as_str(), kind.is_built_in()), (cast, is_built_in));
        }
    }

    #[test]
    fn a_type_widens_only_if_its_values_read_the_same() {
        let widens = |old, new| PgType::new(old).widens_to(&PgType::new(new));
        assert!(widens("integer", "bigint") && widens("character varying(5)", "text"));
        assert!(widens("numeric(5,2)", "numeric(9,2)") && !widens("numeric(5,2)", "numeric(9,3)"));
        assert!(!widens("text", "character varying(5)") && !widens("character(2)", "character(3)"));
    }

    #[test]
    fn values_become_cells() {
        for (name, text, cell) in [
            ("boolean", "t", Some("true")),
            ("real", "-0", Some("-0.0")),
            ("double precision", "1e+300", Some("1e300")),
            ("real", "NaN", Some("\"NaN\"")),
            ("bytea", "\\x00ff", Some("0x00ff")),
            ("integer", "1 OR 1", None),
        ] {
            let mut out = Vec::new();
            let pushed = PgType::new(name).push_value(&mut out, text.as_bytes());
            assert_eq!(pushed.map(|()| format!("{:?}", Key(out))).as_deref(), cell);
        }
    }

    #[test]
    fn an_array_gives_its_elements() {
        let some = |text: &str| Some(text.as_bytes().to_vec());
        assert_eq!(
            array_elements(br#"{"NULL",NULL,"a,\"{",""}"#).unwrap(),
            [some("NULL"), None, some("a,\"{"), some("")]
        );
        assert_eq!(array_elements(b"[0:0]={7}").unwrap(), [some("7")]);
        assert_eq!(array_elements(b"{{1},{2}}").unwrap(), [some("1"), some("2")]);
    }
}
