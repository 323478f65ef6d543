//! The one document in which a sync keeps its progress, and what lies beside it. `docs/formats.md` describes them.

mod database;
mod envelope;
mod folder;

use crate::control::Control;
use crate::settings::{Selection, Settings, StateLocation};
use crate::shape::TransformRules;
use crate::sink::TargetCheckpoint;
use crate::sources::SourceOffset;
use crate::status::Report;
use rowtide_core::{Error, Key, Result, TableName};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedState {
    /// Random. A target knows this state by it.
    pub id: String,
    /// The seconds of the last tick.
    pub tick: u32,
    pub receipt: TargetCheckpoint,
    /// The target's identity.
    pub destination: String,
    /// A digest of the other settings that decide what is sent.
    #[serde(rename = "manner")]
    pub settings_digest: String,
    pub selection: Selection,
    pub shaping: TransformRules,
    pub bookmark: Option<SourceOffset>,
}

impl SavedState {
    /// Whether nothing but the place in MySQL's log is new.
    pub fn only_moves_on_from(&self, earlier: &SavedState) -> bool {
        let (Some(SourceOffset::MySql(new)), Some(SourceOffset::MySql(old))) = (&self.bookmark, &earlier.bookmark)
        else {
            return false;
        };
        let mut moved_back = new.clone();
        moved_back.position = old.position.clone();
        new.position.server == old.position.server
            && SavedState { bookmark: Some(SourceOffset::MySql(moved_back)), ..self.clone() } == *earlier
    }
}

/// What another process wants of the one that holds the state.
#[derive(Default, Serialize, Deserialize)]
pub struct Request {
    pub resync: Vec<TableName>,
    /// Rows to read from the source and send again.
    pub keys: Vec<(TableName, Vec<Key>)>,
}

/// Where a state is kept. Any process may do all of this, whoever holds the state.
pub trait StateBackend: Send {
    /// Changes nothing.
    fn check_writable(&mut self) -> Result<()>;
    fn peek(&mut self) -> Result<Option<SavedState>>;
    /// `None` if another process holds it.
    fn take(&mut self, control: &Arc<Control>) -> Result<Option<Box<dyn StateLease>>>;
    fn is_held(&mut self) -> Result<bool>;

    fn post(&mut self, request: &Request) -> Result<()>;
    /// Each with its name. Remove one only once a checkpoint holds its effect.
    fn requests(&mut self) -> Result<Vec<(String, Request)>>;
    fn remove(&mut self, request: &str) -> Result<()>;

    fn put_report(&mut self, report: &Report) -> Result<()>;
    fn report(&mut self) -> Result<Option<Report>>;
}

/// The right to save the document. It ends when this is dropped.
pub trait StateLease: Send {
    /// Saves it durably, unless the state is no longer this keeper's.
    fn swap(&mut self, document: &SavedState) -> Result<()>;
}

pub fn home(place: &StateLocation) -> Box<dyn StateBackend> {
    match place {
        StateLocation::Folder(path) => Box::new(folder::Folder(path.clone())),
        StateLocation::MySql { url, name } => Box::new(database::Database::new(url, name)),
    }
}

/// The place itself, or the states within one that is not a state: a database, or a folder such as `.rowtide`.
pub fn find_all(place: StateLocation) -> Result<Vec<StateLocation>> {
    let within: Vec<_> = match &place {
        StateLocation::MySql { url, name } if name.is_empty() => database::Database::new(url, name)
            .names()?
            .into_iter()
            .map(|name| StateLocation::MySql { url: url.clone(), name })
            .collect(),
        StateLocation::MySql { .. } => Vec::new(),
        StateLocation::Folder(path) => folder::states_in(path).into_iter().map(StateLocation::Folder).collect(),
    };
    Ok(if within.is_empty() { vec![place] } else { within })
}

/// The document as it is now, without taking it.
pub fn peek(settings: &Settings) -> Result<Option<SavedState>> {
    settings.state.as_ref().map_or(Ok(None), |place| home(place).peek())
}

/// The document, held by this process alone.
pub struct State {
    document: SavedState,
    /// `None` for a run that keeps nothing.
    keeper: Option<Box<dyn StateLease>>,
}

pub fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

pub fn in_use(place: &StateLocation) -> Error {
    Error::setup(format!("another rowtide process is using the state in {place}"))
        .fix("stop that one first")
        .fix("if this is meant to be another sync, give it a --state of its own")
}

pub fn missing(place: &StateLocation) -> Error {
    Error::setup(format!("no sync has kept its state in {place}")).fix(
        "give the same --from, --to and --state as the sync has, and if its state is a folder, run this where it runs",
    )
}

impl State {
    pub fn unkept() -> Self {
        Self { document: SavedState { id: new_id(), ..SavedState::default() }, keeper: None }
    }

    /// `None` if another process holds it.
    pub fn take(home: &mut dyn StateBackend, control: &Arc<Control>) -> Result<Option<Self>> {
        let Some(keeper) = home.take(control)? else { return Ok(None) };
        Ok(Some(Self { document: home.peek()?.unwrap_or(Self::unkept().document), keeper: Some(keeper) }))
    }

    pub fn document(&self) -> &SavedState {
        &self.document
    }

    pub fn is_kept(&self) -> bool {
        self.keeper.is_some()
    }

    pub fn save(&mut self, document: &SavedState) -> Result<()> {
        if *document != self.document {
            if let Some(keeper) = &mut self.keeper {
                keeper.swap(document)?;
            }
            self.document = document.clone();
        }
        Ok(())
    }
}
