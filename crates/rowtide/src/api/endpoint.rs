//! What a URL stands for, and how a connector claims its URLs.

use super::url::host_list;
use super::{Source, SourceOffset, StateLocation, Target};
use rowtide_core::{Error, Result};
use rowtide_net::Host;
use std::any::Any;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A connector's entry in the registry.
pub struct Connector {
    /// How the URL of its source is written, for help and for errors. `None` if it is no source.
    pub source_syntax: Option<&'static str>,
    /// The same for its target.
    pub target_syntax: Option<&'static str>,
    /// Reads a URL, and connects to nothing.
    pub parse: fn(&Address<'_>) -> Parsed<dyn Endpoint>,
    /// Shows an offset that its source has saved, and gives `None` for any other.
    pub describe_offset: fn(&SourceOffset) -> Option<String>,
    /// Reads a `--state` URL, if it can keep a state.
    pub parse_state: Option<StateParser>,
}

/// What a connector makes of a URL. `None` if that is another connector's.
pub type Parsed<T> = Option<Result<Arc<T>>>;

/// Reads a `--state` URL. The second argument names the state, unless the URL does.
pub type StateParser = fn(&Address<'_>, Option<&str>) -> Parsed<dyn StateLocation>;

impl Connector {
    /// An entry for a target that is nothing else.
    pub const fn target(syntax: &'static str, parse: fn(&Address<'_>) -> Parsed<dyn Endpoint>) -> Self {
        Self { source_syntax: None, target_syntax: Some(syntax), parse, describe_offset: |_| None, parse_state: None }
    }

    /// An entry for a source that is a target too, with one syntax for both.
    pub const fn both(syntax: &'static str, parse: fn(&Address<'_>) -> Parsed<dyn Endpoint>) -> Self {
        Self { source_syntax: Some(syntax), ..Self::target(syntax, parse) }
    }
}

/// A URL or a path as the user has typed it, cut at its first colon.
pub struct Address<'a> {
    /// All of it, without the spaces around it.
    pub text: &'a str,
    /// What comes before the colon, in lower case. Empty if there is no colon.
    pub scheme: String,
    /// What comes after it.
    pub rest: &'a str,
}

impl<'a> Address<'a> {
    /// Cuts the text up, and judges nothing.
    pub fn new(text: &'a str) -> Self {
        let text = text.trim();
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        Self { text, scheme: scheme.to_ascii_lowercase(), rest }
    }

    /// What follows `://`, if it has that.
    pub fn after_slashes(&self) -> Option<&'a str> {
        self.rest.strip_prefix("//")
    }

    /// What follows `://`, if the scheme is one of these.
    pub fn under(&self, schemes: &[&str]) -> Option<&'a str> {
        self.after_slashes().filter(|_| schemes.contains(&self.scheme.as_str()))
    }
}

/// Where an endpoint is.
#[derive(Clone, Copy)]
pub enum Location<'a> {
    /// On these servers, of which there is at least one.
    Servers(&'a [Host]),
    /// In a file on this machine.
    File(&'a Path),
    /// On this process's standard input or output.
    StandardStream,
}

/// A URL that has been read. Nothing has been connected to yet.
///
/// Its `Display` is shown to people and is part of stored names. It holds its hosts as [`host_list`] writes them, or
/// ends in its path. It never shows a user or a secret.
pub trait Endpoint: Any + Display + Send + Sync {
    /// Where it is.
    fn location(&self) -> Location<'_>;

    /// What stays the same whatever the passwords, options and standby hosts.
    ///
    /// The default state and the default consumer group are named after it, so it must never change.
    fn identity(&self) -> String {
        let shown = self.to_string();
        match self.location() {
            Location::Servers(hosts) => shown.replacen(&host_list(hosts), &host_list(&hosts[..1]), 1),
            Location::File(path) => {
                let scheme = shown.strip_suffix(&path.display().to_string()).unwrap_or_default();
                format!("{scheme}{}", tidy(path).display())
            }
            Location::StandardStream => shown,
        }
    }

    /// The endpoint as `--from`, or why it cannot be that.
    fn into_source(self: Arc<Self>) -> Result<Arc<dyn Source>> {
        Err(Error::setup(format!("{self} can only be a target")).fix("swap --from and --to"))
    }

    /// The endpoint as `--to`, or why it cannot be that.
    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>>;
}

/// One spelling for each path: relative if it lies in the working folder, and otherwise absolute.
fn tidy(path: &Path) -> PathBuf {
    let whole: PathBuf = std::path::absolute(path).unwrap_or(path.into()).components().collect();
    whole.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(&whole).to_owned()
}
