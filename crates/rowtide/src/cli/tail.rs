//! `rowtide tail`: one short line for each change, for a person to watch.

use super::console::{self, printable, time_as};
use super::settings::{Flags, Settings};
use super::sync;
use crate::api::{Endpoint, Location, Purpose, Sink, Target, TargetCapabilities, TargetContext, TargetOptions, Writer};
use crate::connectors;
use ::console::{Style, style};
use rowtide_core::{Batch, Cell, Change, Error, Key, Op, Result, Schema, Span, TableName};
use std::fmt;
use std::sync::Arc;

const MAX_VALUE_CHARACTERS: usize = 40;

/// Of all the flags, this heeds only the source and the choice of tables.
pub(super) fn run(url: Option<String>, Flags { from, tables, exclude, .. }: Flags) -> Result<()> {
    console::hush_capture();
    let url = url.or(from).unwrap_or("-".into());
    if !connectors::parse(&url)?.into_source().is_ok_and(|source| source.capabilities().can_snapshot) {
        return Err(Error::setup("tail watches a database").fix("give it a mysql:// or postgres:// URL"));
    }
    let flags = Flags {
        from: Some(url),
        to: Some("-".into()),
        tables,
        exclude,
        no_snapshot: true,
        accept_gap: true,
        ignore_cascades: true,
        ..Flags::default()
    };
    let mut settings = Settings::new(flags, Purpose::Tail)?;
    settings.pipeline.target = Arc::new(Tail);
    sync::run(settings)
}

/// Standard output, as a target of lines for people.
struct Tail;

impl fmt::Display for Tail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("-")
    }
}

impl Endpoint for Tail {
    fn location(&self) -> Location<'_> {
        Location::StandardStream
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        Ok(self)
    }
}

impl Target for Tail {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities::STREAM
    }

    fn check(&self, _: &[(TableName, Schema)], _: &TargetOptions) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    fn open(&self, _: &TargetContext<'_>) -> Result<Sink> {
        Ok(Sink::unrecorded(Box::new(Self)))
    }
}

/// A cell as it is shown, cut to `MAX_VALUE_CHARACTERS`.
fn value(cell: Cell<'_>) -> String {
    let front = |bytes: &'_ [u8]| bytes.len().min(4 * MAX_VALUE_CHARACTERS + 4);
    let cut = match cell.as_plain() {
        Cell::Text(text) => Cell::Text(&text[..front(text)]),
        Cell::Bytes(bytes) => Cell::Bytes(&bytes[..front(bytes)]),
        cell => cell,
    };
    ::console::truncate_str(&format!("{:?}", Key::from_iter([cut])), MAX_VALUE_CHARACTERS, "…").into_owned()
}

/// A change's line: its key first, and of an update only what has changed. `None` for rowtide's own messages.
fn line(batch: &Batch, change: &Change) -> Option<String> {
    let schema = &batch.schemas[change.schema];
    let colour = match change.op {
        Op::Insert => Style::new().green(),
        Op::Update | Op::Read => Style::new().yellow(),
        Op::Delete | Op::Truncate => Style::new().red(),
        Op::Ddl => Style::new().magenta(),
        Op::Schema | Op::Sweep | Op::Transaction | Op::Heartbeat => return None,
    };
    let origin = &batch.origins[change.origin];
    let time = style(time_as("%T%.3f", origin.time_ms)).dim();
    let mut words = vec![format!(
        "{time} {} {}",
        colour.apply_to(format!("{:<6}", change.op.name())),
        style(one_line(&schema.name.to_string())).bold()
    )];
    words.extend(origin.ddl.iter().filter(|_| change.op == Op::Ddl).map(|ddl| format!("{:.200}", one_line(&ddl.text))));
    let cells = |span: Option<Span>| span.map(|span| span.row(&batch.bytes).collect::<Vec<_>>());
    let before = cells(change.before);
    let after = cells(change.after);
    let others = (0..schema.columns.len()).filter(|place| !schema.is_key(*place));
    for place in schema.key.iter().map(|part| part.column).chain(others) {
        let name = one_line(&schema.columns[place].name);
        words.extend(match (before.as_ref().map(|row| row[place]), after.as_ref().map(|row| row[place])) {
            (Some(cell), _) | (_, Some(cell)) if schema.is_key(place) => {
                Some(style(format!("{name}={}", value(cell))).cyan().to_string())
            }
            (Some(old), Some(new)) if old != new && old != Cell::Absent => {
                Some(format!("{name}: {} → {}", style(value(old)).dim(), value(new)))
            }
            (None | Some(Cell::Absent), Some(new)) if new != Cell::Null => Some(format!("{name}={}", value(new))),
            // Only its values tell which row it is.
            (Some(old), _) if schema.key.is_empty() && old != Cell::Null => Some(format!("{name}={}", value(old))),
            _ => None,
        });
    }
    Some(words.join("  ") + "\n")
}

fn one_line(text: &str) -> String {
    printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

impl Writer for Tail {
    fn write(&mut self, batches: &[Batch]) -> Result<()> {
        batches.iter().try_for_each(|batch| {
            console::output(&batch.changes.iter().filter_map(|change| line(batch, change)).collect::<String>())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rowtide_core::{Column, ColumnType, KeyPart, Origin, Version};

    /// The line for a change to a table with the columns `note`, `id` and `state`, of which `id` is the key.
    fn shown(op: Op, before: Option<[Cell<'_>; 3]>, after: Option<[Cell<'_>; 3]>) -> Option<String> {
        let column = |name: &str| Column {
            id: 0,
            name: name.into(),
            kind: ColumnType::Json,
            fill: None,
            traits: Default::default(),
        };
        let schema = Schema {
            name: TableName::new("shop", "orders"),
            columns: ["note", "id", "state"].map(column).into(),
            key: vec![KeyPart { column: 1, prefix: None }],
            ..Schema::default()
        };
        let mut batch = Batch { origins: vec![Origin { time_ms: 61_005, ..Origin::default() }], ..Batch::default() };
        let before = before.map(|row| Span::append(&mut batch.bytes, &Key::from_iter(row).0));
        let after = after.map(|row| Span::append(&mut batch.bytes, &Key::from_iter(row).0));
        batch.push(&Arc::new(schema), Version(1), op, before, after);
        line(&batch, &batch.changes[0]).map(|line| ::console::strip_ansi_codes(&line).into_owned())
    }

    #[test]
    fn a_line_has_the_key_and_then_what_is_new() {
        let old = Some([Cell::Null, Cell::Number(b"7"), Cell::Text(b"new")]);
        let new = Some([Cell::Null, Cell::Number(b"7"), Cell::Text(b"paid")]);
        assert_eq!(shown(Op::Insert, None, old).unwrap(), "00:01:01.005 insert shop.orders  id=7  state=\"new\"\n");
        assert_eq!(
            shown(Op::Update, old, new).unwrap(),
            "00:01:01.005 update shop.orders  id=7  state: \"new\" → \"paid\"\n"
        );
        assert_eq!(shown(Op::Delete, new, None).unwrap(), "00:01:01.005 delete shop.orders  id=7\n");
        assert_eq!(shown(Op::Sweep, None, None), None);
    }

    #[test]
    fn long_values_are_cut_and_nothing_steers_the_terminal() {
        assert_eq!(value(Cell::Text("é".repeat(500).as_bytes())), format!("\"{}…", "é".repeat(38)));
        assert_eq!(value(Cell::Text(b"a\n\x1b")), r#""a\n\u{1b}""#);
        assert_eq!(one_line("a\r\n b\x1b"), "a b\u{fffd}");
    }
}
