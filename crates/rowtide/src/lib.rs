//! Change data capture: snapshots a database's tables, follows its log, and applies both to a target.
//!
//! This library is the inside of the `rowtide` command, and promises no stable interface.
//!
//! Each folder imports only from lower levels, and no connector imports another. A test enforces that.
//!
//! | Level | Folder | Holds |
//! |---|---|---|
//! | 0 | [`util`] | Helpers that know nothing of syncing |
//! | 1 | [`api`] | The traits and types through which all other folders meet |
//! | 2 | [`transform`], [`state`] | Renames and masks; the saved state and its folder backend |
//! | 3 | [`capture`], [`store`], [`queue`] | What all databases, all stores and all brokers share |
//! | 3 | [`pipeline`] | Joins a source to a target: threads, checkpoints, retries, checks |
//! | 4 | [`connectors`] | One folder for each outside system, and the registry |
//! | 5 | [`cli`] | Flags, the console and the live page |

pub mod api;
pub mod capture;
pub mod cli;
pub mod connectors;
pub mod pipeline;
pub mod queue;
pub mod state;
pub mod store;
pub mod transform;
pub mod util;
