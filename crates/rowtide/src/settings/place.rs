//! `--state`.

use super::endpoint::{Endpoint, MySqlUrl};
use super::names::{label, short_hash};
use super::url::Url;
use rowtide_core::{Error, Result};
use std::fmt;
use std::path::PathBuf;

pub(super) const DEFAULT_FOLDER: &str = ".rowtide";

/// Where a state is kept.
#[derive(Clone)]
pub enum StateLocation {
    Folder(PathBuf),
    MySql { url: MySqlUrl, name: String },
}

fn default_name((from, to): (&Endpoint, &Endpoint)) -> String {
    let (from, to) = (from.identity(), to.identity());
    format!("{}-{}-{}", label(&from), label(&to), short_hash(&format!("{from}\n{to}")))
}

impl StateLocation {
    pub(super) fn default_for(from: &Endpoint, to: &Endpoint) -> Self {
        Self::Folder(PathBuf::from(DEFAULT_FOLDER).join(default_name((from, to))))
    }

    /// `ends` are the source and the target, if they are known. Without them, a database may get no name.
    pub(super) fn parse(text: &str, ends: Option<(&Endpoint, &Endpoint)>) -> Result<Self> {
        let refuse = |cause: &str, fix: &str| Error::setup(format!("--state: {cause}")).fix(fix);
        let Some((scheme, rest)) = text.trim().split_once("://") else { return Ok(Self::Folder(text.into())) };
        if !["mysql", "mariadb"].contains(&scheme.to_lowercase().as_str()) {
            return Err(refuse(
                &format!("a state cannot be kept in {scheme}://"),
                "name a folder, or mysql://USER:PASSWORD@HOST/DATABASE",
            ));
        }
        let mut url = Url::parse(rest, 3306).map_err(|error| error.context("--state"))?;
        let name = url.take("name").or(ends.map(default_name)).unwrap_or_default();
        if name.len() > 255 {
            return Err(refuse("its name is longer than 255 bytes", "shorten it"));
        }
        match MySqlUrl::new(url).map_err(|error| error.context("--state"))? {
            MySqlUrl { database: None, .. } => {
                Err(refuse("it names no database", "add it after the host, like /rowtide"))
            }
            url => Ok(Self::MySql { url, name }),
        }
    }
}

/// Never shows a user or a password.
impl fmt::Display for StateLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::MySql { url, name } => write!(f, "{}?name={name}", Endpoint::MySql(url.clone())),
        }
    }
}
