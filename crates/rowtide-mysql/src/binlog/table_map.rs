//! Parses the event that describes a table ahead of its rows.

use super::storage::Storage;
use crate::cursor::{Cursor, Malformed, Parsed, lossy};
use crate::{Charset, Dialect, Server, catalog};
use rowtide_core::{Column, ColumnTraits, ColumnType, KeyPart, Result, SHAPES, Schema, TableName, TypeParts};

/// The server's limit, with room for hidden columns.
const MAX_COLUMNS: u64 = 4096 + 64;

// The fields of the optional metadata.
const SIGNEDNESS: u8 = 1;
const DEFAULT_CHARSET: u8 = 2;
const COLUMN_CHARSETS: u8 = 3;
const COLUMN_NAMES: u8 = 4;
const SET_LABELS: u8 = 5;
const ENUM_LABELS: u8 = 6;
const GEOMETRY_TYPES: u8 = 7;
const SIMPLE_KEY: u8 = 8;
const KEY_WITH_PREFIXES: u8 = 9;
const DEFAULT_LABEL_CHARSET: u8 = 10;
const LABEL_CHARSETS: u8 = 11;

/// A table as the log describes it. It always has each column's storage type. Names, labels and the key are there only
/// with `binlog_row_metadata=FULL`.
#[derive(Debug)]
pub struct TableMap {
    /// The table that the rows belong to, under the name that it had then.
    pub name: TableName,
    pub(super) columns: Vec<LoggedColumn>,
    key: Vec<KeyPart>,
}

/// One column of a table map. The fields past `nullable` are there only as far as `binlog_row_metadata` goes.
#[derive(Debug)]
pub(super) struct LoggedColumn {
    pub storage: Storage,
    pub nullable: bool,
    pub unsigned: Option<bool>,
    pub collation: Option<u64>,
    pub shape: Option<u64>,
    pub name: Option<String>,
    pub labels: Option<Vec<Vec<u8>>>,
}

impl TableMap {
    /// Parses a table map event's body, from just after its six bytes of table id.
    pub fn parse(body: &[u8], mariadb: bool) -> Parsed<Self> {
        let mut body = Cursor(body);
        let _flags = body.take(2)?;
        let mut name = || Ok(lossy((body.counted(1)?, body.byte()?).0));
        let name = TableName { database: name()?, table: name()? };
        let count = Some(body.packed()?).filter(|count| (1..=MAX_COLUMNS).contains(count)).ok_or(Malformed)? as usize;
        let codes = body.take(count)?;
        let mut meta = Cursor(body.packed_bytes()?);
        let nullable = body.take(count.div_ceil(8))?;
        let column = |(index, code): (usize, &u8)| {
            let storage = Storage::parse(*code, &mut meta)?;
            let nullable = bit(nullable, index);
            Ok(LoggedColumn {
                storage,
                nullable,
                unsigned: None,
                collation: None,
                shape: None,
                name: None,
                labels: None,
            })
        };
        let mut map =
            Self { name, columns: codes.iter().enumerate().map(column).collect::<Parsed<_>>()?, key: Vec::new() };
        while !body.is_empty() {
            map.read_metadata(body.byte()?, Cursor(body.packed_bytes()?), mariadb)?;
        }
        Ok(map)
    }

    /// Reads one field of the optional metadata. Each field lists values for only the columns that it applies to.
    fn read_metadata(&mut self, field: u8, mut data: Cursor<'_>, mariadb: bool) -> Parsed<()> {
        use Storage::*;
        let applies = |storage: Storage| match field {
            SIGNEDNESS => matches!(storage, Int(_) | Float | Double | Decimal { .. } | Year),
            DEFAULT_CHARSET | COLUMN_CHARSETS => match storage {
                Char { .. } | VarChar { .. } | Blob { .. } | Vector(_) => true,
                other => mariadb && matches!(other, Geometry(_)),
            },
            SET_LABELS => matches!(storage, Set(_)),
            ENUM_LABELS => matches!(storage, Enum(_)),
            GEOMETRY_TYPES => matches!(storage, Geometry(_)),
            DEFAULT_LABEL_CHARSET | LABEL_CHARSETS => matches!(storage, Enum(_) | Set(_)),
            _ => true,
        };
        let mut columns: Vec<_> = self.columns.iter_mut().filter(|column| applies(column.storage)).collect();
        match field {
            SIGNEDNESS => {
                for (index, column) in columns.iter_mut().enumerate() {
                    column.unsigned = data.0.get(index / 8).map(|byte| byte << (index % 8) & 0x80 != 0);
                }
            }
            // A default, then the exceptions.
            DEFAULT_CHARSET | DEFAULT_LABEL_CHARSET => {
                let usual = data.packed()?;
                columns.iter_mut().for_each(|column| column.collation = Some(usual));
                while !data.is_empty() {
                    let place = data.packed()? as usize;
                    columns.get_mut(place).ok_or(Malformed)?.collation = Some(data.packed()?);
                }
            }
            COLUMN_CHARSETS | LABEL_CHARSETS => {
                columns.iter_mut().try_for_each(|column| data.packed().map(|id| column.collation = Some(id)))?
            }
            COLUMN_NAMES => columns
                .iter_mut()
                .try_for_each(|column| data.packed_bytes().map(|name| column.name = Some(lossy(name))))?,
            SET_LABELS | ENUM_LABELS => {
                for column in columns {
                    let labels = (0..data.packed()?).map(|_| data.packed_bytes().map(<[u8]>::to_vec));
                    column.labels = Some(labels.collect::<Parsed<_>>()?);
                }
            }
            GEOMETRY_TYPES => {
                columns.iter_mut().try_for_each(|column| data.packed().map(|shape| column.shape = Some(shape)))?
            }
            SIMPLE_KEY | KEY_WITH_PREFIXES => {
                while !data.is_empty() {
                    let column =
                        Some(data.packed()? as usize).filter(|place| *place < columns.len()).ok_or(Malformed)?;
                    let prefix = if field == KEY_WITH_PREFIXES {
                        Some(data.packed()? as u32).filter(|length| *length > 0)
                    } else {
                        None
                    };
                    self.key.push(KeyPart { column, prefix });
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The schema that the log itself gives, as [`TableMap::schema_with`] does. It may have to fetch the character sets
    /// of labels from the server.
    pub fn to_schema(&self, server: &mut Server) -> Result<Option<Schema>> {
        let dialect = server.dialect.clone();
        let charset = |column: &LoggedColumn| match column
            .labels
            .as_ref()
            .and(column.collation)
            .and_then(|id| dialect.collation(id))
        {
            Some(collation) => server.charset(collation),
            None => Ok(Charset::Utf8),
        };
        Ok(self.schema_with(&dialect, &self.columns.iter().map(charset).collect::<Result<Vec<_>>>()?))
    }

    /// The schema that the log itself gives. `charsets` has, for each column, the character set of its labels.
    ///
    /// `None` unless the map was written with `binlog_row_metadata=FULL`. It is also `None` for a MariaDB table with
    /// hidden columns or old temporal types, which the map does not describe well enough.
    pub fn schema_with(&self, dialect: &Dialect, charsets: &[Charset]) -> Option<Schema> {
        let column = |(id, logged): (u32, &LoggedColumn)| {
            let traits = ColumnTraits { required: !logged.nullable, ..ColumnTraits::default() };
            let kind = logged.column_type(dialect, charsets.get(id as usize - 1).unwrap_or(&Charset::Utf8))?;
            Some(catalog::with_plain_labels(Column { id, name: logged.name.clone()?, kind, fill: None, traits }))
        };
        let columns = (1..).zip(&self.columns).map(column).collect::<Option<Vec<_>>>()?;
        // These would pass for the user's own columns.
        let hidden = |column: &Column| column.name.starts_with("DB_ROW_HASH_") || column.name == "row_end";
        let shown = !(dialect.mariadb && columns.iter().any(hidden));
        shown.then(|| Schema { name: self.name.clone(), columns, key: self.key.clone(), ..Schema::default() })
    }
}

impl LoggedColumn {
    fn column_type(&self, dialect: &Dialect, charset: &Charset) -> Option<ColumnType> {
        let collation = self.collation.and_then(|id| dialect.collation(id));
        let named = |name: &str, bytes: u32| {
            let labels = self.labels.iter().flatten().map(|label| charset.decode(label).0).collect();
            let sizes = vec![bytes / collation.map_or(1, |collation| dialect.bytes_per_character(collation))];
            ColumnType::from_parts(TypeParts {
                name: name.into(),
                sizes,
                labels,
                unsigned: false,
                collation: collation.cloned(),
            })
        };
        Some(match self.storage {
            Storage::Int(bytes) => ColumnType::Int { bytes, unsigned: self.unsigned?, boolean: false },
            Storage::Float => ColumnType::Float,
            Storage::Double => ColumnType::Double,
            Storage::Decimal { precision, scale } => {
                (scale <= precision).then_some(ColumnType::Decimal { precision, scale })?
            }
            Storage::Bit { bits } => ColumnType::Bit(bits),
            Storage::Year => ColumnType::Year,
            Storage::Date => ColumnType::Date,
            storage if storage.is_old_temporal() && dialect.mariadb => return None,
            Storage::Time { digits } | Storage::OldTime { digits } => ColumnType::Time(digits),
            Storage::DateTime { digits } | Storage::OldDateTime { digits } => ColumnType::DateTime(digits),
            Storage::Timestamp { digits } | Storage::OldTimestamp { digits } => ColumnType::Timestamp(digits),
            Storage::Char { max_bytes } => named("char", max_bytes)?,
            Storage::VarChar { max_bytes, compressed } => named("varchar", max_bytes.checked_sub(compressed.into())?)?,
            Storage::Blob { width, .. } => {
                named(["", "tinytext", "text", "mediumtext", "longtext"][usize::from(width)], 0)?
            }
            Storage::Enum(_) => named("enum", 0)?,
            Storage::Set(_) => named("set", 0)?,
            Storage::Json(_) => ColumnType::Json,
            Storage::Geometry(_) => ColumnType::Geometry(SHAPES.get(self.shape? as usize)?),
            Storage::Vector(_) => ColumnType::Blob { size: 4 },
        })
    }
}

#[inline]
pub(super) fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap[index / 8] >> (index % 8) & 1 == 1
}
