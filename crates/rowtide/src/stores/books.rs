//! What all SQL stores record about their tables and their writers, and the rules for that.

use crate::settings::{Endpoint, Settings};
use crate::sink::{Ledger, Receipt};
use rowtide_core::capture::Survey;
use rowtide_core::guard::Meta;
use rowtide_core::message::schema_from_json;
use rowtide_core::{Error, KeyPart, Result, Schema, TableName, Version};
use sha2::{Digest, Sha256};
use std::sync::Arc;

/// The number of the layout of rowtide's own tables.
pub const FORMAT: u32 = 1;
pub const OWN_PREFIX: &str = "_rowtide";

/// A row of `_rowtide_tables`.
#[derive(Clone, Debug)]
pub struct Registration {
    pub id: u32,
    pub format: u32,
    pub source: TableName,
    /// `None` until the table has been created.
    pub definition: Option<String>,
    pub floor: Version,
}

impl Registration {
    pub fn schema(&self, json: &str) -> Result<Arc<Schema>> {
        if self.format != FORMAT {
            let cause = format!(
                "the target keeps {} in format {}, and this rowtide reads format {FORMAT}",
                self.source, self.format
            );
            return Err(Error::setup(cause).fix("upgrade rowtide"));
        }
        schema_from_json(self.source.clone(), json).map(Arc::new).map_err(|error| {
            error
                .context(format!("the target's record of {} is damaged", self.source))
                .fix("drop that table there, and rowtide copies it again")
        })
    }

    pub fn meta(&self) -> Result<Option<Meta>> {
        self.definition.as_deref().map(|json| Ok(Meta { schema: self.schema(json)?, floor: self.floor })).transpose()
    }

    /// Refuses a second source table for the same target table.
    pub fn claim(self, table: &TableName) -> Result<Self> {
        if self.source == *table {
            return Ok(self);
        }
        Err(Error::setup(format!("{table} and {} would both land in the target's table {}", self.source, table.table))
            .fix("leave one out with --exclude, and give it a target of its own")
            .fix(format!("if {} is no longer synced, drop its table in the target", self.source)))
    }
}

pub fn not_ours(table: &TableName) -> Error {
    Error::setup(format!("the target has a table {} that rowtide did not create, so it is left alone", table.table))
        .fix("drop or rename it there, or choose another target")
        .fix(format!("leave it out with --exclude {}", table.table))
}

pub fn check_name(table: &TableName, reserved: &[&str]) -> Result<()> {
    match reserved.iter().find(|prefix| table.table.to_lowercase().starts_with(**prefix)) {
        Some(prefix) => Err(Error::setup(format!(
            "{table} cannot be synced: the target keeps names that begin with {prefix} for itself"
        ))
        .fix(format!("leave it out with --exclude {}", table.table))),
        None => Ok(()),
    }
}

/// The same for the same table and columns, so that an index is never made twice.
pub fn index_name(schema: &Schema, parts: &[KeyPart]) -> String {
    let columns: Vec<_> = parts.iter().map(|part| (schema.columns[part.column].id, part.prefix)).collect();
    format!(
        "{OWN_PREFIX}_{}",
        hex::encode(&Sha256::digest(format!("{}{}{columns:?}", schema.name, schema.generation))[..8])
    )
}

/// A row of `_rowtide_progress`.
pub struct Mark {
    pub state_id: String,
    pub checkpoint: u64,
    pub version: Version,
}

pub trait Books: Send {
    /// Each registered table, and whether the table itself is still there.
    fn registrations(&mut self) -> Result<Vec<(Registration, bool)>>;
    /// Removes the registration and the tombstones, and the mark of every state but `spared`.
    fn forget(&mut self, table: &Registration, spared: &str) -> Result<()>;
    fn marks(&mut self) -> Result<Vec<Mark>>;
    /// Stores the mark durably. False if the state's last one, whose checkpoint was `at_least`, is gone.
    fn raise_mark(&mut self, mark: &Mark, at_least: u64) -> Result<bool>;
}

pub struct StoreLedger<B> {
    books: B,
    checkpoint: u64,
    /// A capture finds out by itself which table is lost. Other sources must take the whole target for lost.
    for_capture: bool,
    /// A queue's consumer can mend nothing, so a lost table must stay on record until the user has dealt with it.
    may_forget: bool,
    state_id: String,
}

impl<B: Books + 'static> StoreLedger<B> {
    pub fn boxed(books: B, settings: &Settings) -> Box<dyn Ledger> {
        let for_capture = matches!(settings.from, Endpoint::MySql(_) | Endpoint::Canal(_));
        let may_forget = settings.accept_gap || !matches!(settings.from, Endpoint::Queue(_));
        Box::new(Self { books, checkpoint: 0, for_capture, may_forget, state_id: String::new() })
    }
}

impl<B: Books> Ledger for StoreLedger<B> {
    fn survey(&mut self, state_id: &str, receipt: Receipt) -> Result<Survey> {
        let mut survey = Survey { lists_all: true, ..Survey::default() };
        for (table, exists) in self.books.registrations()? {
            if table.definition.is_some() && !exists {
                let loss = format!("the target has lost its table {}", table.source.table);
                if !self.may_forget {
                    return Err(crate::queues::missed(loss));
                }
                log::warn!("{loss}");
                self.books.forget(&table, if self.for_capture { state_id } else { "" })?;
            } else if let Some(Meta { schema, floor }) = table.meta()? {
                survey.highest = survey.highest.max(schema.generation).max(floor);
                survey.generations.insert(table.source, schema.generation);
            }
        }
        let marks = self.books.marks()?;
        survey.highest = marks.iter().map(|mark| mark.version).fold(survey.highest, Version::max);
        let checkpoint = marks.iter().find(|mark| mark.state_id == state_id).map_or(0, |mark| mark.checkpoint);
        survey.intact = checkpoint >= receipt.count;
        self.checkpoint = if survey.intact { checkpoint } else { 0 };
        Ok(survey)
    }

    fn record(&mut self, state_id: &str, version: Version) -> Result<Receipt> {
        let mark = Mark { state_id: state_id.to_owned(), checkpoint: self.checkpoint + 1, version };
        if !self.books.raise_mark(&mark, self.checkpoint)? {
            return Err(Error::lost("the target was deleted or restored"));
        }
        (self.checkpoint, self.state_id) = (mark.checkpoint, mark.state_id);
        Ok(Receipt { count: self.checkpoint, seal: 0 })
    }

    fn check(&mut self) -> Result<()> {
        let is_ours = |mark: &Mark| mark.state_id == self.state_id && mark.checkpoint >= self.checkpoint;
        match self.state_id.is_empty() || self.books.marks()?.iter().any(is_ours) {
            true => Ok(()),
            false => Err(Error::lost("the target was deleted or restored")),
        }
    }
}
