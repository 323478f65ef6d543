//! Chooses a table's key, and says why it cannot be synced.
//!
//! To publish a table whose updates the log cannot identify makes the server refuse those updates.

use super::rows::{Class, IndexRow};
use super::{Attribute, Context};
use crate::sql;

/// A table or a partition, with its indexes.
pub(super) struct Member {
    pub class: Class,
    pub indexes: Vec<IndexRow>,
}

/// A cause and its remedy.
type Problem = Option<(String, String)>;

fn problem_if(is_wrong: bool, cause: String, fix: String) -> Problem {
    is_wrong.then_some((cause, fix))
}

impl Member {
    fn primary_key(&self) -> Option<&IndexRow> {
        self.indexes.iter().find(|index| index.is_primary)
    }

    /// The index whose columns the log holds of an old row.
    fn identity(&self) -> Option<&IndexRow> {
        match self.class.identity {
            'd' => self.primary_key().filter(|index| !index.is_deferrable),
            'i' => self.indexes.iter().find(|index| index.is_identity),
            _ => None,
        }
    }

    /// Whether the log holds these columns of an old row. With none, whether it holds them all.
    fn logs(&self, columns: &[String]) -> bool {
        let has_all = |index: &IndexRow| !columns.is_empty() && columns.iter().all(|name| index.columns.contains(name));
        self.class.identity == 'f' || self.identity().is_some_and(has_all)
    }
}

/// A table with all that decides whether it can be synced.
pub(super) struct Candidate<'a> {
    pub root: &'a Member,
    pub partitions: &'a [Member],
    pub columns: &'a [Attribute],
    pub context: &'a Context<'a>,
    pub role: &'a str,
    pub version: u32,
}

impl Candidate<'_> {
    fn is_partitioned(&self) -> bool {
        self.root.class.kind == 'p'
    }

    /// Those that hold rows.
    fn leaves(&self) -> impl Iterator<Item = &Member> {
        [self.root].into_iter().chain(self.partitions).filter(|member| member.class.kind != 'p')
    }

    /// A partition does not take its identity from its table, and the log has the partition's.
    pub fn key(&self) -> Option<&IndexRow> {
        let identity = self.root.identity();
        let primary = self.root.primary_key();
        if self.is_partitioned() { primary.or(identity) } else { identity.or(primary) }
    }

    pub fn logs_old_rows(&self) -> bool {
        self.root.class.identity == 'f' && self.leaves().all(|leaf| leaf.class.identity == 'f')
    }

    pub fn problem(&self) -> Problem {
        let unlogged = || self.leaves().find_map(unlogged);
        unlogged()
            .or_else(|| self.partition_problem())
            .or_else(|| self.identity_problem())
            .or_else(|| self.access_problem())
    }

    fn partition_problem(&self) -> Problem {
        let Class { name, membership, is_published_by_root, .. } = &self.root.class;
        let publication = sql::name(&self.context.publication.name);
        let lacks_key = self.root.primary_key().is_none_or(|key| key.is_deferrable);
        let problems = [
            problem_if(
                self.version < 15,
                format!(
                    "{name} is partitioned, and before PostgreSQL 15 the log shows a detached partition's rows as its own"
                ),
                "upgrade the server".into(),
            ),
            problem_if(
                lacks_key && self.context.publication.is_own,
                format!(
                    "{name} has no primary key that is checked at once, so once it is published, updates of its next partition would fail"
                ),
                format!(
                    "ALTER TABLE {} ADD PRIMARY KEY (…); or publish it yourself, and name that with ?publication=",
                    sql::table(name)
                ),
            ),
            problem_if(
                membership.is_some() && !is_published_by_root,
                format!("the publication shows the partitions of {name} as tables of their own"),
                format!("ALTER PUBLICATION {publication} SET (publish_via_partition_root = true);"),
            ),
        ];
        problems.into_iter().flatten().next().filter(|_| self.is_partitioned())
    }

    fn identity_problem(&self) -> Problem {
        let name = &self.root.class.name;
        let column =
            |name: &String| self.columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase());
        let key = self.key().map_or(&[][..], |index| &index.columns);
        let named =
            Vec::from_iter((self.context.named_key)(name).iter().filter_map(column).map(|column| column.name.clone()));
        let needs_root = !self.is_partitioned() || key.is_empty();
        let members = || self.leaves().chain([self.root].into_iter().filter(move |_| needs_root));
        if let Some(member) = members().find(|member| !member.logs(key)) {
            let lacking = &member.class.name;
            let cause = match member.identity() {
                Some(_) => format!("the replica identity of {lacking} lacks the key of {name}"),
                None => format!(
                    "{lacking} has no replica identity, so once it is published, its updates and deletes would fail"
                ),
            };
            return Some((cause, self.mend_identity(member)));
        }
        let is_logged = if self.is_partitioned() && !self.logs_old_rows() {
            named.iter().all(|name| key.contains(name))
        } else {
            self.root.logs(&named)
        };
        if !named.is_empty() && !is_logged {
            let member = members().find(|member| member.class.identity != 'f').unwrap_or(self.root);
            let fix = format!("ALTER TABLE {} REPLICA IDENTITY FULL;", sql::table(&member.class.name));
            return Some((format!("the log does not show when the --key of {name} changes"), fix));
        }
        // From 18 on, the server refuses updates if the identity has such a column.
        let has_full = self.version >= 18 && self.leaves().any(|leaf| leaf.class.identity == 'f');
        let is_needed = |column: &&Attribute| has_full || key.contains(&column.name) || named.contains(&column.name);
        self.columns.iter().filter(|column| column.is_unlogged).find(is_needed).map(|column| {
            let cause =
                format!("{name} has the generated column {} in its key or identity, and the log lacks it", column.name);
            (cause, "give it a primary key without that column, and REPLICA IDENTITY DEFAULT".into())
        })
    }

    /// The cheapest identity that the member can have.
    fn mend_identity(&self, member: &Member) -> String {
        let is_required = |name: &String| self.columns.iter().any(|column| column.name == *name && column.is_required);
        let may_stand_in = |index: &&IndexRow| {
            index.is_unique && index.is_plain && !index.is_deferrable && index.columns.iter().all(is_required)
        };
        let identity = match member.indexes.iter().filter(may_stand_in).min_by_key(|index| !index.is_primary) {
            Some(index) if index.is_primary => "DEFAULT".into(),
            Some(index) if !self.is_partitioned() => format!("USING INDEX {}", sql::name(&index.name)),
            _ => "FULL".into(),
        };
        format!("ALTER TABLE {} REPLICA IDENTITY {identity};", sql::table(&member.class.name))
    }

    fn access_problem(&self) -> Problem {
        let Self { root: Member { class, .. }, role, context: Context { publication, .. }, .. } = self;
        let name = &class.name;
        let table = sql::table(&class.name);
        let listed = sql::name(&publication.name);
        let is_unpublished = class.membership.is_none();
        let problems = [
            problem_if(
                is_unpublished && !publication.is_own,
                format!("the publication {} lacks {name}", publication.name),
                format!("ALTER PUBLICATION {listed} ADD TABLE ONLY {table};"),
            ),
            problem_if(
                is_unpublished && !class.is_owned,
                format!("{role} does not own {name}, and so cannot publish it"),
                format!(
                    "ALTER TABLE {table} OWNER TO {role}; or have its owner publish it, and name that with ?publication="
                ),
            ),
            problem_if(
                class.is_filtered,
                format!("the publication has only some rows or columns of {name}"),
                format!(
                    "ALTER PUBLICATION {listed} DROP TABLE ONLY {table}; ALTER PUBLICATION {listed} ADD TABLE ONLY {table};"
                ),
            ),
            problem_if(
                !class.may_use_schema,
                format!("{role} may not use the schema of {name}"),
                format!("GRANT USAGE ON SCHEMA {} TO {role};", sql::name(&name.database)),
            ),
            problem_if(
                !class.may_select,
                format!("{role} may not read {name}"),
                format!("GRANT SELECT ON {table} TO {role};"),
            ),
            problem_if(
                class.has_row_security,
                format!("row security hides rows of {name} from {role}"),
                format!("ALTER ROLE {role} BYPASSRLS;"),
            ),
        ];
        problems.into_iter().flatten().next()
    }
}

fn unlogged(Member { class: Class { name, kind, is_logged, .. }, .. }: &Member) -> Problem {
    let table = sql::table(name);
    problem_if(
        *kind == 'f',
        format!("the partition {name} is a foreign table, whose rows are not logged"),
        "detach it".into(),
    )
    .or_else(|| problem_if(!is_logged, format!("{name} is unlogged"), format!("ALTER TABLE {table} SET LOGGED;")))
}
