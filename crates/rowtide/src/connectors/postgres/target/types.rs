//! The type that each column has in the target.

use rowtide_core::{ColumnType, PgClass, PgType, Result};
use rowtide_postgres::{Connection, sql};

/// The type that a person would choose for one of MySQL, if it holds every value.
pub(super) fn native(kind: &ColumnType) -> PgType {
    use ColumnType::*;
    PgType::new(&match kind {
        Postgres(kind) => return PgType::clone(kind),
        Int { bytes: 1, .. } | Int { bytes: 2, unsigned: false, .. } | Year => "smallint".into(),
        Int { bytes: 2 | 3, .. } | Int { bytes: 4, unsigned: false, .. } => "integer".into(),
        Int { bytes: 8, unsigned: true, .. } => "numeric(20,0)".into(),
        Int { .. } => "bigint".into(),
        Decimal { precision, scale } => format!("numeric({precision},{scale})"),
        Float => "real".into(),
        Double => "double precision".into(),
        Bit(1) => "boolean".into(),
        Bit(width) => format!("bit({width})"),
        Date => "date".into(),
        // It may be negative, or longer than a day.
        Time(_) => "interval".into(),
        DateTime(digits) => format!("timestamp({digits}) without time zone"),
        Timestamp(digits) => format!("timestamp({digits}) with time zone"),
        Char { .. } | VarChar { .. } | Text { .. } | Enum { .. } | Set { .. } | Inet6 => "text".into(),
        Json => "jsonb".into(),
        Binary(_) | VarBinary(_) | Blob { .. } | Geometry(_) | Vector(_) => "bytea".into(),
        Uuid => "uuid".into(),
        Inet4 => "inet".into(),
    })
}

/// Its name in a statement. A type that the target lacks becomes text, and so does one whose values are the ids of the
/// source's own objects.
pub(super) fn held(connection: &mut Connection, kind: &ColumnType) -> Result<String> {
    let kind = native(kind);
    if kind.is_built_in() {
        return Ok(kind.name().into());
    }
    // The name may come from a message, so only the catalog's own spelling goes into a statement.
    let found = connection.first(format!(
        "SELECT format_type(t.oid, -1) FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE typisdefined \
         AND typtype <> 'p' AND {} = CASE nspname WHEN 'pg_catalog' THEN '' ELSE quote_ident(nspname) || '.' END || quote_ident(typname) \
         AND NOT (nspname = 'pg_catalog' AND typname ~ '^(reg|aclitem)')",
        sql::text(kind.base())
    ))?;
    Ok(found.bytes(0).map_or("text".into(), |_| kind.with_base(&found.text(0)).name().into()))
}

/// Text of MySQL is compared by its bytes in a key, which is quickest. The source has kept its keys apart already.
pub(super) fn declared(connection: &mut Connection, kind: &ColumnType, is_key: bool) -> Result<String> {
    let held = held(connection, kind)?;
    let is_foreign_text = held == "text" && kind.as_postgres().is_none_or(|kind| kind.class != PgClass::Text);
    Ok(if is_key && is_foreign_text { format!("{held} COLLATE \"C\"") } else { held })
}

/// The expression that gives a column's values in a wider type.
pub(super) fn widened(column: &str, from: &ColumnType, wider: &str) -> String {
    let by_way_of = if matches!(from, ColumnType::Bit(_)) {
        if *from == ColumnType::Bit(1) { "::int" } else { "::bigint" }
    } else {
        ""
    };
    format!("{column}{by_way_of}::{wider}")
}

/// The most bytes that a value takes in an index. `None` if there is no limit.
pub(super) fn index_bytes(kind: &ColumnType) -> Option<u32> {
    use ColumnType::*;
    match kind {
        Char { length, .. } | VarChar { length, .. } => Some(length * 4 + 8),
        Binary(length) | VarBinary(length) => Some(length + 8),
        Enum { labels, .. } => labels.iter().map(|label| label.len() as u32 + 8).max(),
        Set { labels, .. } => Some(labels.iter().map(|label| label.len() as u32 + 1).sum::<u32>() + 8),
        Text { .. } | Blob { .. } | Json | Geometry(_) | Vector(_) => None,
        // The source has the same index.
        Postgres(_) => Some(0),
        _ => Some(48),
    }
}

/// Whether a column of the type `held` gives back each value of `ours`, for which we would choose the type `chosen`.
pub(super) fn holds(held: &PgType, ours: &ColumnType, chosen: &str) -> bool {
    let chosen = PgType::new(chosen);
    match (ours, held.class, held.sizes()) {
        (ColumnType::Char { length, .. } | ColumnType::VarChar { length, .. }, PgClass::Text, [Some(room), _]) => {
            room as u32 >= *length
        }
        (ColumnType::Int { .. }, PgClass::Numeric, [None | Some(20..), None | Some(0)]) => true,
        (_, PgClass::Text, [None, _]) if !chosen.is_built_in() => true,
        _ => chosen.widens_to(held),
    }
}
