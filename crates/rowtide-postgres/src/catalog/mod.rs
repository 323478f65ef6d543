//! Reads the tables' definitions. No query here locks a table, so none waits for DDL.

mod fitness;
mod rows;
mod table;
mod types;

pub use table::{Attribute, Membership, PARTITIONED, Partition, Table};

use crate::server::parsed;
use crate::{Connection, Malformed, Publication, Server, Snapshot, sql};
use fitness::{Candidate, Member};
use rows::{Class, IndexRow};
use rowtide_core::{Result, TableName};
use rowtide_net::Record;
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, HashMap};

/// What decides whether a table can be synced, apart from the table itself.
pub struct Context<'a> {
    /// The publication that it is in, or is to be.
    pub publication: &'a Publication,
    /// Whether the user has selected a table.
    pub selects: &'a dyn Fn(&TableName) -> bool,
    /// The columns that the user has named as a table's key.
    pub named_key: &'a dyn Fn(&TableName) -> Vec<String>,
}

/// What one read has shown.
pub struct Catalog {
    /// What that read saw.
    pub snapshot: Snapshot,
    /// All tables by their ids, selected or not.
    pub names: BTreeMap<u32, TableName>,
    /// The selected ones.
    pub tables: BTreeMap<u32, Table>,
    /// Any others that our own publication names. One may have become a partition.
    pub unselected: Vec<Table>,
    /// What is not worth following of them.
    pub details: HashMap<u32, Details>,
}

/// Estimates of a table's size, and what a target does not get.
#[derive(Clone, Default)]
pub struct Details {
    /// How many rows it has.
    pub rows: u64,
    /// A row's average size.
    pub row_bytes: u64,
    /// The names of its indexes on expressions, on some rows, or of another kind than a B-tree.
    pub left_out_indexes: Vec<String>,
}

fn json<T: DeserializeOwned>(row: &Record, index: usize) -> Result<T> {
    Ok(serde_json::from_str(&row.text(index)).map_err(|_| Malformed)?)
}

/// The users' relations of these kinds, apart from partitions and what belongs to an extension.
fn list(connection: &mut Connection, kinds: &str) -> Result<BTreeMap<u32, TableName>> {
    let rows = connection.query(format!(
        "SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relkind IN ({kinds}) AND NOT relispartition AND relpersistence <> 't' AND nspname !~ '^(pg_|information_schema$)' \
         AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')"
    ))?;
    rows.iter().map(|row| Ok((parsed(row, 0)?, TableName::new(row.text(1), row.text(2))))).collect()
}

/// The tables of all schemas, by their ids.
pub fn list_tables(server: &mut Server) -> Result<BTreeMap<u32, TableName>> {
    list(&mut server.connection, "'r', 'p'")
}

/// Views and foreign tables, whose rows are not logged.
pub fn list_views(server: &mut Server) -> Result<Vec<TableName>> {
    Ok(list(&mut server.connection, "'v', 'm', 'f'")?.into_values().collect())
}

/// A text that changes with any DDL. It costs a tenth of a [`read`].
pub fn digest(server: &mut Server) -> Result<String> {
    let lasting =
        "IN (SELECT oid FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't' AND relkind IN ('r', 'p', 'c'))";
    let mut sources = vec![
        "pg_class WHERE oid >= 16384 AND relpersistence <> 't'".to_owned(),
        format!("pg_attribute WHERE attnum > 0 AND attrelid {lasting}"),
        format!("pg_index WHERE indrelid {lasting}"),
        format!("pg_attrdef WHERE adrelid {lasting}"),
        "pg_type WHERE oid >= 16384 AND typrelid = 0 AND typelem = 0".to_owned(),
    ];
    let whole = ["pg_inherits", "pg_enum", "pg_namespace", "pg_auth_members", "pg_publication", "pg_publication_rel"];
    sources.extend(
        whole.into_iter().chain((server.version >= 15).then_some("pg_publication_namespace")).map(String::from),
    );
    let sums =
        sources.iter().map(|source| format!("(SELECT count(*) || '.' || sum(xmin::text::bigint) FROM {source})"));
    let role = "(SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user)";
    Ok(server.connection.first(format!("SELECT ROW({role}, {})", sql::list(sums)))?.text(0))
}

/// Describes the tables as they all were at one moment.
pub fn read(server: &mut Server, context: &Context<'_>) -> Result<Catalog> {
    let publication = context.publication.oid.unwrap_or(0);
    let published = server.connection.query(format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT prrelid FROM pg_publication_rel WHERE prpubid = {publication}"
    ))?;
    let names = list_tables(server)?;
    let mut oids = Vec::from_iter(names.iter().filter(|(_, name)| (context.selects)(name)).map(|(oid, _)| *oid));
    oids.extend(published.iter().filter_map(|row| row.number::<u32>(0)).filter(|_| context.publication.is_own));
    oids.sort_unstable();
    oids.dedup();
    let queries = [
        Class::query(&oids, publication, server.version),
        IndexRow::query(&oids),
        rows::column_query(&oids, publication),
        types::query(&oids),
        "SELECT pg_current_snapshot(); COMMIT".into(),
    ];
    let outcomes = server.connection.run(queries.join(";"))?;
    let [classes, indexes, columns, types, snapshot, _] = &outcomes[..] else { return Err(Malformed.into()) };
    let types = types::Types::new(&types.rows)?;
    let indexes = grouped(indexes.rows.iter().map(|row| IndexRow::new(row).map(|index| (index.table, index))))?;
    let mut columns = grouped(columns.rows.iter().map(|row| Ok((parsed(row, 0)?, rows::attribute(row, &types)?))))?;
    let member =
        |class: Class| (class.root, Member { indexes: indexes.get(&class.oid).cloned().unwrap_or_default(), class });
    let classes = classes.rows.iter().map(Class::new).collect::<Result<Vec<_>>>()?;
    let snapshot = parsed(snapshot.rows.first().ok_or(Malformed)?, 0)?;
    let mut catalog =
        Catalog { snapshot, names, tables: BTreeMap::new(), unselected: Vec::new(), details: HashMap::new() };
    let role = server.role();
    for (oid, mut members) in grouped(classes.into_iter().map(member).map(Ok))? {
        let Some(root) = members.extract_if(.., |member| member.class.oid == oid).next() else { continue };
        let columns = columns.remove(&oid).unwrap_or_default();
        let version = server.version;
        let candidate =
            Candidate { root: &root, partitions: &members, columns: &columns, context, role: &role, version };
        if catalog.names.get(&oid).is_some_and(context.selects) {
            catalog.details.insert(oid, details_of(&candidate));
            catalog.tables.insert(oid, table_of(&candidate));
        } else {
            catalog.unselected.push(table_of(&candidate));
        }
    }
    Ok(catalog)
}

fn grouped<T>(items: impl Iterator<Item = Result<(u32, T)>>) -> Result<HashMap<u32, Vec<T>>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for item in items {
        let (oid, item) = item?;
        groups.entry(oid).or_default().push(item);
    }
    Ok(groups)
}

fn table_of(candidate: &Candidate<'_>) -> Table {
    let Candidate { root: Member { class, indexes }, partitions, columns, .. } = candidate;
    let number = |name: &String| columns.iter().find(|column| column.name == *name).map(|column| column.number);
    let numbers = |index: &IndexRow| Vec::from_iter(index.columns.iter().filter_map(number));
    let key = candidate.key();
    let others = indexes.iter().filter(|index| index.is_plain && key.is_none_or(|key| key.oid != index.oid));
    let partition = |Member { class, .. }: &Member| Partition {
        oid: class.oid,
        file: class.file,
        xmin: class.link,
        is_fresh: class.is_born_attached && [0, class.oid].contains(&class.file),
    };
    Table {
        oid: class.oid,
        name: class.name.clone(),
        file: class.file,
        last_number: class.last_number,
        columns: columns.to_vec(),
        key: key.map(numbers).unwrap_or_default(),
        key_oid: key.map_or(0, |key| key.oid),
        is_deferrable: key.is_some_and(|key| key.is_deferrable),
        logs_old_rows: candidate.logs_old_rows(),
        indexes: others.map(|index| (index.name.clone(), numbers(index))).collect(),
        partitions: (class.kind == 'p').then(|| partitions.iter().map(partition).collect()),
        membership: class.membership,
        problem: candidate.problem(),
    }
}

fn details_of(Candidate { root, partitions, .. }: &Candidate<'_>) -> Details {
    let leaves =
        || [*root].into_iter().chain(*partitions).map(|member| &member.class).filter(|class| class.kind != 'p');
    let rows = leaves().map(|class| class.rows).sum();
    Details {
        rows,
        row_bytes: leaves().map(|class| class.bytes).sum::<u64>().checked_div(rows).unwrap_or(0),
        left_out_indexes: root.indexes.iter().filter(|index| !index.is_plain).map(|index| index.name.clone()).collect(),
    }
}

/// Whether a partition that has never been rewritten has never held a row either. In doubt, it has.
///
/// Tools often make a partition as a table, and then attach it. This is the one question that locks a table.
pub fn is_unused(server: &mut Server, partition: &Partition) -> Result<bool> {
    let query = format!("SET LOCAL lock_timeout = '100ms'; SELECT pg_relation_size({}) = 0", partition.oid);
    match server.connection.first(query) {
        Err(error) if error.code.is_some() => Ok(false),
        found => Ok(found?.text(0) == "t" && partition.file == partition.oid),
    }
}

/// The id of each table or partition that an open transaction has written to, with that transaction's.
///
/// What they wrote before the table was published is not in the log, so its copy must wait for them.
pub fn open_writers(server: &mut Server) -> Result<Vec<(u32, u32)>> {
    let rows = server.connection.query(
        "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks) SELECT DISTINCT t.relation, x.transactionid \
         FROM locks t JOIN locks x USING (virtualtransaction) WHERE t.locktype = 'relation' AND t.mode = 'RowExclusiveLock' \
         AND t.database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
         AND x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'",
    )?;
    rows.iter().map(|row| Ok((parsed(row, 0)?, parsed(row, 1)?))).collect()
}
