//! The traits and types through which sources, targets, the state and the pipeline meet.
//!
//! A connector implements [`Endpoint`], and [`Source`], [`Target`] or both. Most do so by way of the smaller traits
//! in `capture`, `store` and `queue`. Connectors report facts, and the pipeline decides how to recover.

mod control;
mod diagnostics;
mod embeds;
mod endpoint;
pub mod errors;
mod filter;
mod format;
mod inspector;
mod keys;
mod offset;
mod options;
mod schema_registry;
pub mod secret;
mod set_aside;
mod source;
mod state;
pub mod status;
mod target;
pub mod url;

pub use control::Control;
pub use diagnostics::{ADVICE, Diagnostics, QUOTES_ROWS};
pub use embeds::EmbedRules;
pub use endpoint::{Address, Connector, Endpoint, Location, Parsed, StateParser};
pub use filter::{Filter, Pattern, SYSTEM_DATABASES, Selection};
pub use format::{FormatName, MessageFormat, time_zone};
pub use inspector::{Inspector, JsonForm, KeyPage, SourceTime, WriterProgress};
pub use keys::NamedKeys;
pub use offset::{Checkpoint, Completeness, GroupReceipts, Position, SourceOffset};
pub use options::{OnSchemaChange, PartitionBy, Purpose, SourceOptions, TargetOptions, Transactions};
pub use schema_registry::RegistryUrl;
pub use set_aside::{Due, SetAside};
pub use source::{
    Database, DatabaseConnection, Dispatcher, LogMeter, OpenSource, RunContext, Source, SourceCapabilities,
    SourceSetup, TableReader,
};
pub use state::{
    AuditCursor, Inbox, Request, SavedState, StateBackend, StateLease, StateLocation, TableAudit, TransformRules,
};
pub use status::Status;
pub use target::{
    DeadLetters, Gathering, Health, Overlapping, Recovery, Sink, Target, TargetCapabilities, TargetCheckpoint,
    TargetContext, TargetMark, Writer,
};
