//! The URLs of sources and targets.

use super::likely_word;
use percent_encoding::percent_decode_str;
use rowtide_core::{Error, Result};
use rowtide_mysql::{Host, Login, SslMode, TlsOptions};
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone, PartialEq)]
pub enum Endpoint {
    MySql(MySqlUrl),
    Sqlite(PathBuf),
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
            ("sqlite", path) => match path.unwrap_or(rest) {
                "" | ":memory:" => Err(Error::setup("sqlite: needs a file").fix("write it like sqlite:shop.db")),
                path => Ok(Self::Sqlite(path.into())),
            },
            (_, None) if text.to_ascii_lowercase().ends_with(".jsonl") => Ok(Self::Lines(text.into())),
            (_, slashes) => {
                let cause =
                    slashes.map_or("it is no URL and no .jsonl file".into(), |_| format!("rowtide has no {scheme}://"));
                Err(Error::setup(cause)
                    .fix("use mysql://USER:PASSWORD@HOST:PORT/DATABASE, sqlite:PATH, PATH.jsonl or -"))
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
            Self::Standard => Self::Standard,
        }
        .to_string()
    }
}

/// Never shows a user or a password.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MySql(MySqlUrl { hosts, database, .. }) => {
                let hosts: Vec<_> = hosts.iter().map(Host::to_string).collect();
                write!(f, "mysql://{}/{}", hosts.join(","), database.as_deref().unwrap_or_default())
            }
            Self::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            Self::Lines(path) => write!(f, "{}", path.display()),
            Self::Standard => write!(f, "-"),
        }
    }
}

impl MySqlUrl {
    fn new(mut url: Url) -> Result<Self> {
        let [mode, ca, certificate, key] = url.options(["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"])?;
        let default_mode = if ca.is_some() { SslMode::VerifyCa } else { SslMode::Preferred };
        if certificate.is_some() != key.is_some() {
            return Err(Error::setup("ssl-cert and ssl-key go together").fix("give both"));
        }
        let tls = TlsOptions {
            mode: mode.map_or(Ok(default_mode), |mode| SslMode::parse(&mode))?,
            ca: ca.map(PathBuf::from),
            identity: certificate.map(PathBuf::from).zip(key.map(PathBuf::from)),
        };
        let user = url
            .user
            .ok_or_else(|| Error::setup("the URL names no user").fix("write mysql://USER:PASSWORD@HOST/DATABASE"))?;
        let login = Login { user, password: url.password, tls };
        Ok(Self { hosts: url.hosts, login, database: Some(url.path).filter(|path| !path.is_empty()) })
    }
}

/// A server's URL past its `://`. Unlike a web URL it may list several hosts, and its password may hold any
/// character as it is.
struct Url {
    user: Option<String>,
    password: String,
    hosts: Vec<Host>,
    path: String,
    options: BTreeMap<String, String>,
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Url {
    fn parse(text: &str, default_port: u16) -> Result<Self> {
        let (credentials, rest) = text.rsplit_once('@').unwrap_or(("", text));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let host = |text: &str| {
            let (name, port) = text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((text, ""));
            let port = if port.is_empty() { default_port } else { port.parse().ok()? };
            Some(Host { name: name.trim().trim_matches(['[', ']']).to_ascii_lowercase(), port })
                .filter(|host| !host.name.is_empty())
        };
        // With the `@` forgotten, what stands here is a password, so it is not shown.
        let hosts = hosts.split(',').map(host).collect::<Option<_>>().ok_or_else(|| {
            Error::setup("the URL's host or port cannot be read").fix("write them as USER:PASSWORD@HOST:PORT")
        })?;
        let option = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            (decoded(name).to_ascii_lowercase().replace('_', "-"), decoded(value))
        };
        Ok(Self {
            user: Some(decoded(user)).filter(|user| !user.is_empty()),
            password: decoded(password),
            hosts,
            path: decoded(path.trim_end_matches('/')),
            options: query.split('&').filter(|pair| !pair.is_empty()).map(option).collect(),
        })
    }

    /// The values of these options. Any other is refused.
    fn options<const N: usize>(&mut self, names: [&str; N]) -> Result<[Option<String>; N]> {
        let values = names.map(|name| self.options.remove(name));
        let Some(unknown) = self.options.keys().next() else { return Ok(values) };
        Err(Error::setup(format!("the URL has no option {unknown}")).fix(match likely_word(unknown, names) {
            Some(likely) => format!("did you mean {likely}?"),
            None => format!("use one of {}", names.join(", ")),
        }))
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
