//! HBase's tables: making them, and the few operations on their rows.

use super::HBase;
use super::thrift::{REFUSED, Value, bytes};
use crate::store::cas::PageSize;
use rowtide_core::{Error, Result};
use std::borrow::Cow;
use std::collections::HashMap;

/// Any value above zero keeps the markers of our deletes for ever, since their timestamps lie in the future.
const KEEP_MARKERS: &str = "hbase.hstore.time.to.purge.deletes";
/// An attribute of the tables that we make.
const OWNER: &str = "rowtide";
/// Roughly what a cell takes here beside its value.
const CELL_BYTES: usize = 300;
const DELETE_COLUMNS: i32 = 1;
const DELETE_FAMILY: i32 = 2;

/// A row as it was read.
#[derive(Clone, Copy)]
pub(super) struct Found<'a>(pub &'a Value<'static>);

impl<'a> Found<'a> {
    pub fn key(self) -> &'a [u8] {
        self.0.field(1).bytes()
    }

    /// The qualifier, timestamp and value of each.
    pub fn cells(self) -> impl Iterator<Item = (&'a [u8], u64, &'a [u8])> {
        self.0
            .field(2)
            .items()
            .iter()
            .map(|cell| (cell.field(2).bytes(), cell.field(4).number(), cell.field(3).bytes()))
    }

    /// The timestamp and the value under this qualifier.
    pub fn cell(self, qualifier: &str) -> Option<(u64, &'a [u8])> {
        self.cells().find(|(name, ..)| *name == qualifier.as_bytes()).map(|(_, timestamp, value)| (timestamp, value))
    }
}

/// Changes to one family of one table.
pub(super) struct Mutations<'a> {
    family: &'a str,
    puts: Vec<Value<'a>>,
    markers: Vec<Value<'a>>,
}

impl<'a> Mutations<'a> {
    pub fn new(family: &'a str) -> Self {
        Self { family, puts: Vec::new(), markers: Vec::new() }
    }

    pub fn put(&mut self, row: &'a [u8], cells: impl Iterator<Item = (&'a str, u64, Cow<'a, [u8]>)>) {
        let cell = |(qualifier, timestamp, value): (&'a str, u64, Cow<'a, [u8]>)| {
            Value::Struct(vec![
                (1, bytes(self.family)),
                (2, bytes(qualifier)),
                (3, Value::Bytes(value)),
                (4, Value::I64(timestamp as i64)),
            ])
        };
        self.puts.push(Value::Struct(vec![(1, bytes(row)), (2, Value::List(cells.map(cell).collect()))]));
    }

    /// Hides each column's cells up to its timestamp, also those that are put later.
    pub fn hide(&mut self, row: &'a [u8], columns: impl Iterator<Item = (&'a [u8], u64)>) {
        self.add_marker(row, DELETE_COLUMNS, columns.map(|(qualifier, timestamp)| (bytes(qualifier), timestamp)));
    }

    /// Hides all of the row's cells up to the timestamp.
    pub fn hide_all(&mut self, row: &'a [u8], timestamp: u64) {
        self.add_marker(row, DELETE_FAMILY, [(Value::Nothing, timestamp)].into_iter());
    }

    fn add_marker(&mut self, row: &'a [u8], kind: i32, columns: impl Iterator<Item = (Value<'a>, u64)>) {
        let column = |(qualifier, timestamp): (Value<'a>, u64)| {
            Value::Struct(vec![(1, bytes(self.family)), (2, qualifier), (3, Value::I64(timestamp as i64))])
        };
        let columns: Vec<_> = columns.map(column).collect();
        // With no column named, it would take the whole row.
        if !columns.is_empty() {
            self.markers.push(Value::Struct(vec![(1, bytes(row)), (2, Value::List(columns)), (4, Value::I32(kind))]));
        }
    }
}

/// What a scan or a get asks for.
#[derive(Clone, Copy, Default)]
pub(super) struct Wanted<'a> {
    pub family: &'a str,
    /// All, if there are none.
    pub qualifiers: &'a [&'a str],
    pub without_values: bool,
    /// For a scan: only one cell of each row, and one with a timestamp below this.
    pub below: Option<u64>,
    /// For a scan: what the rows' keys begin with. Its last byte is below 0xff.
    pub prefix: &'a [u8],
}

impl<'a> Wanted<'a> {
    fn columns(&self) -> Value<'a> {
        let column = |qualifier: Value<'a>| Value::Struct(vec![(1, bytes(self.family)), (2, qualifier)]);
        let named = self.qualifiers.iter().map(|name| column(bytes(*name)));
        Value::List(if self.qualifiers.is_empty() { vec![column(Value::Nothing)] } else { named.collect() })
    }

    fn filter(&self) -> Value<'a> {
        match (self.below, self.without_values) {
            (Some(_), _) => bytes("FirstKeyOnlyFilter() AND KeyOnlyFilter()"),
            (None, true) => bytes("KeyOnlyFilter()"),
            (None, false) => Value::Nothing,
        }
    }
}

/// A table's settings and column families, as the gateway describes them.
pub(super) struct TableDescriptor(Value<'static>);

impl TableDescriptor {
    pub fn is_ours(&self) -> bool {
        self.0.field(3).entry(OWNER).is_some()
    }

    /// Why the guard could not hold in the family of this name.
    pub fn problems(&self, name: &str) -> Vec<Error> {
        let descriptor = &self.0;
        let table = descriptor.field(1).field(2).text();
        let mut problems = Vec::new();
        let family = descriptor.field(2).items().iter().find(|family| family.field(1).bytes() == name.as_bytes());
        let setting = |key: &str| {
            family
                .and_then(|family| family.field(3).entry(key).or(family.field(2).entry(key)))
                .or(descriptor.field(3).entry(key))
        };
        let mut refuse = |cause: &str, change: &str| {
            problems.push(Error::setup(format!("the family {name} of HBase's table {table} {cause}")).fix(format!(
                "in the HBase shell: alter '{}:{table}', {{NAME => '{name}', {change}}}",
                descriptor.field(1).field(1).text()
            )));
        };
        let keep = format!("CONFIGURATION => {{'{KEEP_MARKERS}' => '1'}}");
        if family.is_none() {
            refuse("is missing; name another with ?family=, or add it", &keep);
        } else if setting(KEEP_MARKERS).and_then(|time| time.parse::<i64>().ok()) <= Some(0) {
            refuse("forgets deletes at a major compaction", &keep);
        }
        if setting("NEW_VERSION_BEHAVIOR").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            refuse("lets the order of arrival decide, not the version", "NEW_VERSION_BEHAVIOR => false");
        }
        problems
    }
}

impl HBase {
    fn table_name<'a>(namespace: &'a str, table: &'a str) -> Value<'a> {
        Value::Struct(vec![(1, bytes(namespace)), (2, bytes(table))])
    }

    fn has_namespace(&mut self) -> Result<bool> {
        Ok(self.gateway.call("listNamespaces", [])?.items().iter().any(|name| name.text() == self.url.namespace))
    }

    pub(super) fn create_namespace(&mut self) -> Result<()> {
        if self.has_namespace()? {
            return Ok(());
        }
        let created = self.gateway.call("createNamespace", [Value::Struct(vec![(1, bytes(&self.url.namespace))])]);
        created.map(drop).or_else(|error| if self.has_namespace()? { Ok(()) } else { Err(error) })
    }

    pub(super) fn tables(&mut self) -> Result<HashMap<String, TableDescriptor>> {
        if !self.has_namespace()? {
            return Ok(HashMap::new());
        }
        let all = self.gateway.call("getTableDescriptorsByNamespace", [bytes(&self.url.namespace)])?;
        Ok(all.items().iter().map(|table| (table.field(1).field(2).text(), TableDescriptor(table.clone()))).collect())
    }

    pub(super) fn describe(&mut self, table: &str) -> Result<TableDescriptor> {
        self.gateway.call("getTableDescriptor", [Self::table_name(&self.url.namespace, table)]).map(TableDescriptor)
    }

    pub(super) fn exists(&mut self, table: &str) -> Result<bool> {
        Ok(self.gateway.call("tableExists", [Self::table_name(&self.url.namespace, table)])?.is_true())
    }

    /// Does nothing if it exists. `splits` are the first keys of its regions but the first.
    pub(super) fn create(&mut self, table: &str, family: &str, splits: &[String]) -> Result<()> {
        let pair = |name: &'static str| Value::Map(vec![(bytes(name), bytes("1"))]);
        if !self.exists(table)? {
            let family = Value::Struct(vec![(1, bytes(family)), (3, pair(KEEP_MARKERS)), (10, Value::I32(1))]);
            let name = Self::table_name(&self.url.namespace, table);
            let descriptor = Value::Struct(vec![(1, name), (2, Value::List(vec![family])), (3, pair(OWNER))]);
            let splits =
                if splits.is_empty() { Value::Nothing } else { Value::List(splits.iter().map(bytes).collect()) };
            let created = self.gateway.call("createTable", [descriptor, splits]);
            created.map(drop).or_else(|error| if self.exists(table)? { Ok(()) } else { Err(error) })?;
        }
        // Another process may still be making it.
        for _ in 0..600 {
            if self.gateway.call("isTableAvailable", [Self::table_name(&self.url.namespace, table)])?.is_true() {
                return Ok(());
            }
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        Err(Error::retry(format!("HBase's table {table} is not available")).fix("enable it"))
    }

    /// Makes a call about rows, with the table's name in place of the first argument. The gateway's errors do not say
    /// that a table is missing, so this looks.
    pub(super) fn on_table<const N: usize>(
        &mut self,
        table: &str,
        method: &str,
        mut arguments: [Value<'_>; N],
    ) -> Result<Value<'static>> {
        arguments[0] = Value::Bytes(format!("{}:{table}", self.url.namespace).into_bytes().into());
        match self.gateway.call(method, arguments) {
            Err(error) if error.code == Some(REFUSED) && !self.exists(table)? => {
                Err(Error::lost(format!("the target has lost its table {table}")))
            }
            outcome => outcome,
        }
    }

    pub(super) fn send_puts(&mut self, table: &str, mutations: &mut Mutations<'_>) -> Result<()> {
        self.send(table, "putMultiple", std::mem::take(&mut mutations.puts))
    }

    pub(super) fn send_markers(&mut self, table: &str, mutations: &mut Mutations<'_>) -> Result<()> {
        self.send(table, "deleteMultiple", std::mem::take(&mut mutations.markers))
    }

    fn send(&mut self, table: &str, method: &str, items: Vec<Value<'_>>) -> Result<()> {
        if items.is_empty() || self.on_table(table, method, [Value::Nothing, Value::List(items)])?.items().is_empty() {
            return Ok(());
        }
        Err(Error::retry(format!("HBase has not taken all deletes from {table}")))
    }

    /// A list with one result for each row.
    pub(super) fn get<'a>(
        &mut self,
        table: &str,
        rows: impl Iterator<Item = &'a [u8]>,
        wanted: Wanted<'a>,
    ) -> Result<Value<'static>> {
        let gets: Vec<_> =
            rows.map(|row| Value::Struct(vec![(1, bytes(row)), (2, wanted.columns()), (6, wanted.filter())])).collect();
        if gets.is_empty() {
            Ok(Value::Nothing)
        } else {
            self.on_table(table, "getMultiple", [Value::Nothing, Value::List(gets)])
        }
    }

    /// A list of the first rows in key order, or of the first `after` a key.
    pub(super) fn page(
        &mut self,
        table: &str,
        wanted: Wanted<'_>,
        after: Option<&[u8]>,
        rows: usize,
    ) -> Result<Value<'static>> {
        let start = after.map(|key| [key, &[0]].concat()).unwrap_or_default().max(wanted.prefix.to_vec());
        let stop = wanted.prefix.split_last().map(|(last, rest)| [rest, &[last + 1]].concat());
        if stop.as_ref().is_some_and(|stop| start >= *stop) {
            return Ok(Value::Nothing);
        }
        let times = wanted
            .below
            .map_or(Value::Nothing, |end| Value::Struct(vec![(1, Value::I64(0)), (2, Value::I64(end as i64))]));
        let count = || Value::I32(rows as i32);
        let scan = vec![
            (1, bytes(&start)),
            (2, stop.as_ref().map_or(Value::Nothing, bytes)),
            (3, wanted.columns()),
            (4, count()),
            (6, times),
            (7, wanted.filter()),
            (12, Value::Bool(false)),
            (15, count()),
        ];
        self.on_table(table, "getScannerResults", [Value::Nothing, Value::Struct(scan), count()])
    }

    /// Calls `each` with every page of the table's rows, in key order.
    pub(super) fn scan(
        &mut self,
        table: &str,
        wanted: Wanted<'_>,
        mut each: impl FnMut(&mut Self, &[Found<'_>]) -> Result<()>,
    ) -> Result<()> {
        let mut after = None;
        let mut size = PageSize::default();
        loop {
            let page = self.page(table, wanted, after.as_deref(), size.0)?;
            let rows: Vec<_> = page.items().iter().map(Found).collect();
            let Some(last) = rows.last() else { return Ok(()) };
            after = Some(last.key().to_vec());
            size.adapt(
                rows.len(),
                rows.iter().flat_map(|row| row.cells()).map(|(.., value)| value.len() + CELL_BYTES).sum(),
            );
            each(self, &rows)?;
        }
    }
}
