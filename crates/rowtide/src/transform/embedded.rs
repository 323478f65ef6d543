//! Turns embedded rows into JSON, with their own table's transforms applied.

use super::{TableTransform, Transforms};
use rowtide_core::message::{write_cell, write_json_string};
use rowtide_core::view::Embed;
use rowtide_core::{Cell, Column, ColumnType, PgClass, Result, Row, RowWriter};

/// What happens to the rows in one column.
pub(super) struct Embedding {
    transform: TableTransform,
    is_many: bool,
    /// For each field: `,"name":`, and whether its text is JSON already.
    fields: Vec<(Vec<u8>, bool)>,
}

fn is_json(column: &Column) -> bool {
    let class = column.kind.as_postgres().map(|kind| kind.class);
    column.kind == ColumnType::Json || matches!(class, Some(PgClass::Json | PgClass::Jsonb))
}

impl Embedding {
    pub fn new(transforms: &Transforms, embed: &Embed) -> Result<Self> {
        let transform = TableTransform::of_rows(transforms, &embed.schema)?;
        let field = |column: &Column| {
            let mut name = vec![b','];
            write_json_string(&mut name, column.name.as_bytes());
            name.push(b':');
            (name, is_json(column))
        };
        Ok(Self { fields: transform.schema.columns.iter().map(field).collect(), is_many: embed.is_many, transform })
    }

    /// The fields of each row.
    pub fn columns(&self) -> &[Column] {
        &self.transform.schema.columns
    }

    /// Appends one cell for `rows`, each of which is a cell of bytes: an array, an object, or NULL.
    pub fn write(&self, mut rows: Row<'_>, out: &mut Vec<u8>) {
        let mut scratch = Vec::new();
        if !self.is_many {
            return match rows.next() {
                Some(row) => out.push_text(|out| self.write_object(Row(row.identity()), &mut scratch, out)),
                None => out.push_cell(Cell::Null),
            };
        }
        out.push_text(|out| {
            out.push(b'[');
            for (place, row) in rows.enumerate() {
                out.extend((place > 0).then_some(b','));
                self.write_object(Row(row.identity()), &mut scratch, out);
            }
            out.push(b']');
        })
    }

    fn write_object(&self, row: Row<'_>, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
        scratch.clear();
        self.transform.write_row(row, scratch);
        out.push(b'{');
        for (place, ((name, is_json), cell)) in self.fields.iter().zip(Row(scratch)).enumerate() {
            out.extend_from_slice(&name[usize::from(place == 0)..]);
            match cell.as_plain() {
                Cell::Text(json) if *is_json => out.extend_from_slice(json),
                cell => write_cell(out, cell),
            }
        }
        out.push(b'}');
    }
}
