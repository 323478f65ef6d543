//! Turns the log's rows into cells.
//!
//! The log names a row's columns, but does not number them, and the catalog may be far ahead of it. So a row may be
//! in any shape that its table has had between two reads of the catalog. A value is taken only if every such shape
//! that fits the row gives it to the same column.

use crate::catalog::{Attribute, Table};
use crate::cursor::{Malformed, Parsed};
use crate::pgoutput::{LoggedColumn, Relation, RowChange, Tuple, Value};
use rowtide_core::{Cell, Key, PgClass, PgType, RowWriter, Schema, Span, array_elements};

/// A number that a column may have had.
struct Slot {
    number: u16,
    /// The types that it may have had. There are none if it has come and gone unseen, and then it may have had any.
    types: Vec<u32>,
    /// Whether a row may lack it, and have later ones.
    is_optional: bool,
    /// Whether it may not have been added yet.
    is_new: bool,
}

fn slots(base: &Table, latest: &Table, target: &Table) -> Vec<Slot> {
    let slot = |number| {
        let [was, is] = [base, latest].map(|table| table.column(number));
        let is_new = number > base.last_number;
        let is_optional = is.is_none() || was.into_iter().chain(is).any(|column| column.is_unlogged);
        let may_be_logged = was.into_iter().chain(is).any(|column| !column.is_unlogged) || (is_new && is.is_none());
        let types = [was, is, target.column(number)].into_iter().flatten().map(|column| column.type_oid).collect();
        may_be_logged.then_some(Slot { number, types, is_optional, is_new })
    };
    (1..=latest.last_number).filter_map(slot).collect()
}

/// For each logged column, the numbers that it may have. `None` if the columns fit no shape.
fn numbers(logged: &[LoggedColumn], slots: &[Slot]) -> Option<Vec<Vec<u16>>> {
    let fits = |column: usize, slot: usize| {
        slots[slot].types.is_empty() || slots[slot].types.contains(&logged[column].type_oid)
    };
    // Whether the columns from the first index on can take the slots from the second on.
    let mut can_finish = vec![vec![false; slots.len() + 1]; logged.len() + 1];
    can_finish[logged.len()][slots.len()] = true;
    for column in (0..=logged.len()).rev() {
        for slot in (0..slots.len()).rev() {
            let is_past_end = column == logged.len();
            let may_skip = slots[slot].is_optional || (is_past_end && slots[slot].is_new);
            can_finish[column][slot] = (may_skip && can_finish[column][slot + 1])
                || (!is_past_end && fits(column, slot) && can_finish[column + 1][slot + 1]);
        }
    }
    let mut is_reached = Vec::from_iter((0..=slots.len()).map(|slot| slot == 0));
    let numbers_of = |column: usize| {
        let mut numbers = Vec::new();
        let mut next = vec![false; slots.len() + 1];
        for slot in 0..slots.len() {
            if is_reached[slot] && fits(column, slot) && can_finish[column + 1][slot + 1] {
                next[slot + 1] = true;
                numbers.push(slots[slot].number);
            }
            is_reached[slot + 1] |= is_reached[slot] && slots[slot].is_optional;
        }
        is_reached = next;
        numbers
    };
    can_finish[0][0].then(|| (0..logged.len()).map(numbers_of).collect())
}

enum Source {
    /// The value at this place of a row.
    Logged(usize),
    /// The row is older than the column.
    Fill(Option<Key>),
    Unknown,
}

struct Output {
    source: Source,
    kind: PgType,
    /// Whether every old row has it.
    is_identity: bool,
    /// For an enum or an array of one, the labels that the catalog has shown, sorted.
    labels: Vec<Vec<u8>>,
}

impl Output {
    /// A label that the catalog has never shown may have been renamed since.
    fn knows_labels(&self, text: &[u8]) -> bool {
        let knows = |label: &[u8]| self.labels.binary_search_by(|known| known[..].cmp(label)).is_ok();
        match self.kind.class {
            PgClass::Array => array_elements(text).is_some_and(|all| all.iter().flatten().all(|label| knows(label))),
            _ => knows(text),
        }
    }
}

/// Decodes the rows of one [`Relation`] into the columns of one description of its table.
pub struct RowDecoder {
    outputs: Vec<Output>,
    logged_count: usize,
    /// A partitioned table's old rows claim to be whole by its identity, and are as its partitions have theirs.
    trusts_old_rows: bool,
    /// Whether those of a partitioned table are sure to be whole.
    has_old_rows: bool,
    is_exact: bool,
}

/// A change's rows, as they lie in the buffer.
#[derive(Clone, Copy, Debug)]
pub struct Images {
    /// It may hold only the identity.
    pub before: Option<Span>,
    /// `None` for a delete.
    pub after: Option<Span>,
    /// Whether the new row lacks a value.
    pub is_partial: bool,
}

impl RowDecoder {
    /// The rows were written after the catalog had shown `base`, and before it showed `latest`. They become rows of
    /// `target`, which is one of those or lies between them. `None` if they fit no shape in between.
    pub fn new(relation: &Relation, base: &Table, latest: &Table, target: &Table) -> Option<Self> {
        let numbers = numbers(&relation.columns, &slots(base, latest, target))?;
        let is_partitioned = target.partitions.is_some();
        let output = |column: &Attribute| {
            let mut places = numbers.iter().enumerate().filter(|(_, numbers)| numbers.contains(&column.number));
            let reads_the_same = |logged: &LoggedColumn| {
                let mut known = [target, base, latest].into_iter().filter_map(|table| table.column(column.number));
                known
                    .find(|it| it.type_oid == logged.type_oid)
                    .is_some_and(|it| it.kind.widening_to(&column.kind).is_some())
            };
            let has_fill = column.number > base.last_number && column.expression == 0 && base.file == target.file;
            let source = match (places.next(), places.next()) {
                (Some((place, only)), None) if only.len() == 1 && reads_the_same(&relation.columns[place]) => {
                    Source::Logged(place)
                }
                (None, _) if has_fill => Source::Fill(column.fill.clone()),
                _ => Source::Unknown,
            };
            let is_identity = match source {
                _ if is_partitioned => target.key.contains(&column.number),
                Source::Logged(place) => relation.columns[place].is_identity,
                _ => false,
            };
            let known = [target, base, latest].into_iter().filter_map(|table| table.column(column.number));
            let known = known.filter(|it| it.kind == column.kind).flat_map(|it| &it.labels);
            let mut labels = Vec::from_iter(known.map(|label| label.clone().into_bytes()));
            labels.sort_unstable();
            labels.dedup();
            Some(Output { source, kind: column.kind.as_postgres()?.clone(), is_identity, labels })
        };
        let outputs: Vec<_> = target.columns.iter().map(output).collect::<Option<_>>()?;
        let in_target = target
            .columns
            .iter()
            .filter(|column| !column.is_unlogged)
            .map(|it| (vec![it.number], &it.name, it.type_oid, it.modifier));
        let in_log = numbers
            .iter()
            .zip(&relation.columns)
            .map(|(numbers, it)| (numbers.clone(), &it.name, it.type_oid, it.modifier));
        Some(Self {
            outputs,
            logged_count: relation.columns.len(),
            trusts_old_rows: !is_partitioned || (base.logs_old_rows && latest.logs_old_rows),
            has_old_rows: is_partitioned && base.logs_old_rows && latest.logs_old_rows,
            is_exact: in_target.eq(in_log),
        })
    }

    /// Whether the rows are certain to have just the target's columns.
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// Whether each old row has the key of this schema, or if that has none, every column.
    pub fn has_old_keys(&self, schema: &Schema) -> bool {
        let is_there =
            |output: &Output| matches!(output.source, Source::Logged(_)) && (output.is_identity || self.has_old_rows);
        self.outputs
            .iter()
            .enumerate()
            .all(|(place, output)| is_there(output) || !(schema.key.is_empty() || schema.is_key(place)))
    }

    /// Whether a partition of the `table` that this decodes logs as much of an old row as this takes for granted.
    pub fn suits_partition(&self, table: &Relation, partition: &Relation) -> bool {
        let is_logged = |place: usize| {
            partition.columns.iter().any(|column| column.is_identity && column.name == table.columns[place].name)
        };
        let mut needed = self.outputs.iter().filter(|output| output.is_identity || self.has_old_rows);
        needed.all(|output| !matches!(output.source, Source::Logged(place) if !is_logged(place)))
    }

    /// Appends the rows to `out`.
    #[inline]
    pub fn decode(&self, change: &RowChange<'_>, out: &mut Vec<u8>) -> Parsed<Images> {
        let RowChange { old, new, .. } = *change;
        if old.iter().chain(&new).any(|tuple| tuple.len() != self.logged_count) {
            return Err(Malformed);
        }
        let is_whole = change.is_old_whole && self.trusts_old_rows;
        let mut images = Images { before: None, after: None, is_partial: false };
        // An update that logs no old row has left the identity as it was.
        if let Some(tuple) = old.or(new).filter(|_| !change.is_insert) {
            images.before = Some(Span::of(out, |out| self.push_row(out, tuple, None, is_whole).map(drop))?);
        }
        if let Some(tuple) = new {
            let push =
                |out: &mut Vec<u8>| self.push_row(out, tuple, old, true).map(|is_whole| images.is_partial = !is_whole);
            images.after = Some(Span::of(out, push)?);
        }
        Ok(images)
    }

    /// Unless it `wants_all`, it takes only the identity. False if a value that is wanted is missing.
    #[inline]
    fn push_row(
        &self,
        out: &mut Vec<u8>,
        mut tuple: Tuple<'_>,
        old: Option<Tuple<'_>>,
        wants_all: bool,
    ) -> Parsed<bool> {
        let mut is_whole = true;
        let mut next = 0;
        for output @ Output { source, kind, is_identity, labels } in &self.outputs {
            let value = match source {
                _ if !wants_all && !is_identity => {
                    out.push_cell(Cell::Absent);
                    continue;
                }
                Source::Logged(place) => {
                    let value = tuple.nth(place - next).ok_or(Malformed)?;
                    next = place + 1;
                    let earlier = || old?.nth(*place).filter(|value| *value != Value::Null);
                    if value == Value::Unchanged { earlier().unwrap_or(value) } else { value }
                }
                Source::Fill(fill) => {
                    out.push_cell(fill.as_ref().map_or(Cell::Null, |fill| fill.cells().cell(0)));
                    continue;
                }
                Source::Unknown => Value::Unchanged,
            };
            match value {
                Value::Text(text) if !labels.is_empty() && !output.knows_labels(text) => return Err(Malformed),
                Value::Text(text) => kind.push_value(out, text).ok_or(Malformed)?,
                Value::Null => out.push_cell(Cell::Null),
                Value::Unchanged => {
                    is_whole = false;
                    out.push_cell(Cell::Absent);
                }
            }
        }
        Ok(is_whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{relation, table, update};
    use crate::pgoutput::{Message, parse};

    /// The new row in the columns of `latest`, with `?` for what is unknown.
    fn decoded(base: &str, latest: &str, logged: &str, old: Option<&str>, new: &str) -> Option<String> {
        let base = table(base);
        let latest = table(latest);
        let decoder = RowDecoder::new(&relation(logged), &base, &latest, &latest)?;
        let data = update(old, new);
        let Ok(Message::Row(change)) = parse(&data) else { panic!() };
        let mut out = Vec::new();
        let after = decoder.decode(&change, &mut out).unwrap().after.unwrap();
        let show = |cell| if cell == Cell::Absent { "?".into() } else { format!("{:?}", Key::from_iter([cell])) };
        Some(Vec::from_iter(after.row(&out).map(show)).join(" "))
    }

    #[test]
    fn a_row_between_two_statements_finds_its_columns() {
        let base = "1 id integer, 2 a text";
        let latest = "1 id integer, 3 b bigint, 4 c bigint";
        assert_eq!(decoded(base, latest, "1 id integer, 2 a text, 3 x bigint", None, "1 a 2").unwrap(), "1 2 NULL");
        assert_eq!(decoded(base, latest, "1 id integer", None, "1").unwrap(), "1 NULL NULL");
        assert_eq!(decoded(base, latest, "1 id integer, 2 a uuid", None, "1 a"), None);
    }

    #[test]
    fn a_value_that_may_belong_to_a_dropped_column_is_unknown() {
        let logged = "1 id integer, 2 c text";
        assert_eq!(decoded(logged, "1 id integer, 3 c text", logged, None, "1 old").unwrap(), "1 ?");
        // Column 2 has come and gone unseen.
        assert_eq!(decoded("1 id integer", "1 id integer, 3 c text", logged, None, "1 old").unwrap(), "1 ?");
    }

    #[test]
    fn an_unchanged_value_is_taken_from_the_old_row_if_that_has_it() {
        let columns = "1 id text, 2 body text";
        assert_eq!(decoded(columns, columns, columns, Some("k -"), "~ ~").unwrap(), "\"k\" ?");
        assert_eq!(decoded(columns, columns, columns, Some("k long"), "k ~").unwrap(), "\"k\" \"long\"");
    }
}
