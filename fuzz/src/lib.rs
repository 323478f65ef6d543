//! What the fuzz targets share: stand-ins for a server's dialect, and ways to read their input as a binlog.
//!
//! A target passes if no input makes it panic, hang or run out of memory. `docs/testing.md` says how to run them.

use rowtide_core::message::Encoder;
use rowtide_core::{Batch, Collation, Error, Op, Origin, Result, Version};
use rowtide_mysql::binlog::{Begin, Event, Listener, Loss, Position, Query, RowDecoder, RowsEvent, TableMap};
use rowtide_mysql::{Charset, Dialect};
use std::sync::{Arc, LazyLock};

/// The dialects of MySQL and of MariaDB, each with a few common collations.
static DIALECTS: LazyLock<[Dialect; 2]> = LazyLock::new(|| {
    [false, true].map(|mariadb| {
        let mut dialect = Dialect { mariadb, ..Dialect::default() };
        let known = [
            (8, "latin1_swedish_ci", 1),
            (54, "utf16_general_ci", 4),
            (63, "binary", 1),
            (45, "utf8mb4_general_ci", 4),
            (46, "utf8mb4_bin", 4),
            (255, "utf8mb4_0900_ai_ci", 4),
        ];
        for (id, name, bytes) in known {
            let collation = Collation::new(name).expect("a plain name");
            dialect.charsets.insert(collation.charset().into(), (collation.clone(), bytes));
            dialect.collations.insert(id, collation);
        }
        dialect
    })
});

/// The dialect that the input's first byte picks, and the rest of the input.
pub fn dialect(input: &[u8]) -> Option<(&'static Dialect, &[u8])> {
    input.split_first().map(|(first, rest)| (&DIALECTS[usize::from(first & 1)], rest))
}

/// Splits bytes into events, as a log file has them but without checksums. It ends at the first that has no whole
/// header.
pub fn events(mut bytes: &[u8]) -> impl Iterator<Item = Event<'_>> {
    std::iter::from_fn(move || {
        let size = Event::parse(bytes).ok()?.size as usize;
        Event::parse(bytes.split_off(..size.min(bytes.len()))?).ok()
    })
}

/// Decodes rows by the schema that their table map gives, and writes them as messages.
pub fn decode(map: &TableMap, rows: &RowsEvent<'_>, dialect: &Dialect) -> Result<()> {
    rows.may_change(map, &[0]);
    let Some(schema) = map.schema_with(dialect, &[]).map(Arc::new) else { return Ok(()) };
    let kinds = [Charset::Utf8, Charset::Utf16 { little_endian: false }, Charset::Ucs2, Charset::Utf32];
    let charsets: Vec<_> = kinds.into_iter().cycle().take(schema.columns.len()).collect();
    let decoder = RowDecoder::new(map, &schema, &charsets, dialect).map_err(Error::stop)?;
    let mut batch = Batch { origins: vec![Origin::default()], ..Batch::default() };
    decoder.decode(
        rows,
        &mut batch,
        |batch| &mut batch.bytes,
        |batch, images| {
            batch.push(&schema, Version(1), Op::Update, images.before, images.after);
            Ok::<(), Error>(())
        },
    )?;
    Encoder::default().encode(&batch, &mut std::io::sink()).map_err(|error| Error::stop(error.to_string()))
}

/// A listener that [decodes](decode) every row event under this dialect, and ignores all else.
pub struct Decoding(pub &'static Dialect);

impl Listener for Decoding {
    fn begin(&mut self, _: Begin<'_>) {}

    fn rows(&mut self, _: &Position, map: &Arc<TableMap>, rows: &RowsEvent<'_>, _: bool) -> Result<()> {
        decode(map, rows, self.0)
    }

    fn statement(&mut self, _: &Position, _: &Query<'_>) -> Result<()> {
        Ok(())
    }

    fn loss(&mut self, _: Loss<'_>) -> Result<()> {
        Ok(())
    }
}
