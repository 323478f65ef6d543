//! The URLs of sources and targets.

use super::queue_url::{CanalUrl, QueueUrl};
use super::store_url::{HBaseUrl, SearchUrl};
use super::url::{Url, host_list};
use rowtide_core::{Error, Result};
use rowtide_mysql::{Host, Login, SslMode};
use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone, PartialEq)]
pub enum Endpoint {
    MySql(MySqlUrl),
    Sqlite(PathBuf),
    Search(SearchUrl),
    HBase(HBaseUrl),
    Queue(QueueUrl),
    Canal(CanalUrl),
    Lines(PathBuf),
    Standard,
}

#[derive(Clone, PartialEq)]
pub struct MySqlUrl {
    pub hosts: Vec<Host>,
    pub login: Login,
    pub database: Option<String>,
}

impl Endpoint {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match (scheme.to_ascii_lowercase().as_str(), rest.strip_prefix("//")) {
            _ if text == "-" => Ok(Self::Standard),
            ("mysql" | "mariadb", Some(rest)) => MySqlUrl::new(Url::parse(rest, 3306)?).map(Self::MySql),
            ("elasticsearch" | "opensearch", Some(rest)) => SearchUrl::parse(rest, false).map(Self::Search),
            ("elasticsearch+https" | "opensearch+https", Some(rest)) => SearchUrl::parse(rest, true).map(Self::Search),
            ("hbase", Some(rest)) => HBaseUrl::parse(rest).map(Self::HBase),
            ("canal", Some(rest)) => CanalUrl::parse(rest).map(Self::Canal),
            (scheme, Some(rest)) if let Some(queue) = QueueUrl::parse(scheme, rest) => queue.map(Self::Queue),
            ("sqlite", path) => match path.unwrap_or(rest) {
                "" | ":memory:" => Err(Error::setup("sqlite: needs a file").fix("write it like sqlite:shop.db")),
                // A shell does not expand it behind the colon.
                path if let Some((within, home)) = path.strip_prefix("~/").zip(std::env::home_dir()) => {
                    Ok(Self::Sqlite(home.join(within)))
                }
                path => Ok(Self::Sqlite(path.into())),
            },
            (_, None) if text.to_ascii_lowercase().ends_with(".jsonl") => Ok(Self::Lines(text.into())),
            (_, None) if [".db", ".sqlite", ".sqlite3"].iter().any(|ending| text.ends_with(ending)) => {
                Err(Error::setup("it is no URL").fix(format!("did you mean sqlite:{text}?")))
            }
            (_, slashes) => {
                let cause =
                    slashes.map_or("it is no URL and no .jsonl file".into(), |_| format!("rowtide has no {scheme}://"));
                Err(Error::setup(cause)
                    .fix("use mysql://USER:PASSWORD@HOST:PORT/DATABASE, sqlite:PATH, PATH.jsonl, -, elasticsearch://, hbase://, kafka://, amqp://, nsq:// or canal://"))
            }
        }
    }

    /// What stays the same whatever the passwords, options and standby hosts.
    pub fn identity(&self) -> String {
        let tidy = |path: &Path| {
            let whole: PathBuf = std::path::absolute(path).unwrap_or(path.into()).components().collect();
            whole.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(&whole).to_owned()
        };
        match self {
            Self::MySql(url) => Self::MySql(MySqlUrl { hosts: url.hosts[..1].to_vec(), ..url.clone() }),
            Self::Sqlite(path) => Self::Sqlite(tidy(path)),
            Self::Lines(path) => Self::Lines(tidy(path)),
            Self::Queue(url) => Self::Queue(QueueUrl { hosts: url.hosts[..1].to_vec(), ..url.clone() }),
            Self::Canal(url) => Self::Canal(CanalUrl { hosts: url.hosts[..1].to_vec(), ..url.clone() }),
            Self::Search(url) => Self::Search(SearchUrl { hosts: url.hosts[..1].to_vec(), ..url.clone() }),
            Self::HBase(url) => Self::HBase(HBaseUrl { hosts: url.hosts[..1].to_vec(), ..url.clone() }),
            Self::Standard => Self::Standard,
        }
        .to_string()
    }
}

/// Never shows a user or a password.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MySql(url) => {
                write!(f, "mysql://{}/{}", host_list(&url.hosts), url.database.as_deref().unwrap_or_default())
            }
            Self::Search(url) => url.fmt(f),
            Self::HBase(url) => url.fmt(f),
            Self::Queue(url) => url.fmt(f),
            Self::Canal(url) => write!(f, "canal://{}/{}", host_list(&url.hosts), url.destination),
            Self::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            Self::Lines(path) => write!(f, "{}", path.display()),
            Self::Standard => write!(f, "-"),
        }
    }
}

impl MySqlUrl {
    pub(super) fn new(mut url: Url) -> Result<Self> {
        let tls = url.take_tls(SslMode::Preferred)?;
        url.finish()?;
        let user = url
            .user
            .ok_or_else(|| Error::setup("the URL names no user").fix("write mysql://USER:PASSWORD@HOST/DATABASE"))?;
        let login = Login { user, password: url.password, tls };
        Ok(Self { hosts: url.hosts, login, database: Some(url.path).filter(|path| !path.is_empty()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_hold_anything() {
        let Ok(Endpoint::MySql(url)) = Endpoint::parse("MySQL://u%40x:p@/?#:%2C@a,[::1]:7/sh%20op?SSL_MODE=required")
        else {
            panic!("not parsed")
        };
        assert_eq!((url.login.user.as_str(), url.login.password.as_str()), ("u@x", "p@/?#:,"));
        assert_eq!(url.login.tls.mode, SslMode::Required);
        assert_eq!(Endpoint::MySql(url).to_string(), "mysql://a:3306,[::1]:7/sh op");
    }

    #[test]
    fn identity_ignores_passwords_options_and_spelling() {
        let identity = |text: &str| Endpoint::parse(text).map(|endpoint| endpoint.identity()).ok();
        assert_eq!(identity("mysql://a:b@DB/shop"), identity("mysql://c:d@db:3306/shop?ssl-mode=disabled"));
        assert_eq!(identity("sqlite:./shop.db"), Some("sqlite:shop.db".into()));
    }
}
