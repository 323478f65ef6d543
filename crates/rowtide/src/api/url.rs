//! A server's URL past its `://`. Unlike a web URL it may list several hosts, and its password may hold any
//! character as it is.

use crate::util::text::{join, likely_word};
use percent_encoding::percent_decode_str;
use rowtide_core::{Error, Result};
use rowtide_net::{Host, SslMode, TlsOptions};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// A URL in its parts. It has no `Debug`, so that the password cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct Url {
    /// `None` if it is missing or empty.
    pub user: Option<String>,
    /// From the URL, or from its `password-file`. Empty if there is none.
    pub password: String,
    /// At least one.
    pub hosts: Vec<Host>,
    /// What follows the hosts, without the slashes around it.
    pub path: String,
    /// The options that have not been taken yet, by their names in lower case.
    pub options: BTreeMap<String, String>,
    taken: Vec<&'static str>,
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Taken for the user and the password, an option would leave the rest of its value, a secret perhaps, as the host.
fn has_option(text: &str) -> bool {
    let is_name =
        |name: &str| name.len() > 2 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    text.split('?').skip(1).any(|rest| rest.split_once('=').is_some_and(|(name, _)| is_name(name)))
}

impl Url {
    /// Reads what follows `://`. Take each option that you know, and then call `finish`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self> {
        let (credentials, rest) = text.rsplit_once('@').unwrap_or(("", text));
        if has_option(credentials) {
            return Err(Error::setup("the URL has an @ behind what may be an option")
                .fix("in an option, write @ as %40")
                .fix("in a password, write ? as %3F"));
        }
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
        let hosts = hosts.split(',').map(host).collect::<Option<_>>();
        let hosts = hosts.ok_or_else(|| {
            Error::setup("the URL's host or port cannot be read").fix("write them as USER:PASSWORD@HOST:PORT")
        })?;
        let option = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = decoded(name).to_ascii_lowercase();
            (if name.contains('.') { name } else { name.replace('_', "-") }, decoded(value))
        };
        let mut url = Self {
            user: Some(decoded(user)).filter(|user| !user.is_empty()),
            password: decoded(password),
            hosts,
            path: decoded(path.trim_end_matches('/')),
            options: query.split('&').filter(|pair| !pair.is_empty()).map(option).collect(),
            taken: Vec::new(),
        };
        if let Some(path) = url.take("password-file") {
            url.password = super::secret::read(path.as_ref())?;
        }
        Ok(url)
    }

    /// Takes a secret that is given under `name`, or in the file that the option `in_file` names.
    pub fn take_secret(&mut self, name: &'static str, in_file: &'static str) -> Result<Option<String>> {
        let given = self.take(name);
        let path = self.take(in_file);
        path.map_or(Ok(given), |path| super::secret::read(path.as_ref()).map(Some))
    }

    /// Takes an option. An empty value is as good as none.
    pub fn take(&mut self, name: &'static str) -> Option<String> {
        self.taken.push(name);
        self.options.remove(name).filter(|value| !value.is_empty())
    }

    /// Takes an option that is a number above zero.
    pub fn take_count(&mut self, name: &'static str) -> Result<Option<u16>> {
        let bad =
            || Error::setup(format!("the URL's {name} is no number from 1 to 65535")).fix("mend it, or leave it out");
        self.take(name).map(|text| text.parse().ok().filter(|count| *count > 0).ok_or_else(bad)).transpose()
    }

    /// Takes the `ssl-*` options. `usual` is the mode if they name none.
    pub fn take_tls(&mut self, usual: SslMode) -> Result<TlsOptions> {
        let [mode, ca, certificate, key] = ["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"].map(|name| self.take(name));
        if certificate.is_some() != key.is_some() {
            return Err(Error::setup("ssl-cert and ssl-key go together").fix("give both"));
        }
        let implied = if ca.is_some() { usual.max(SslMode::VerifyCa) } else { usual };
        Ok(TlsOptions {
            mode: mode.map_or(Ok(implied), |mode| SslMode::parse(&mode))?,
            ca: ca.map(PathBuf::from),
            identity: certificate.map(PathBuf::from).zip(key.map(PathBuf::from)),
        })
    }

    /// The same, for a protocol in which a connection has TLS from its start or never.
    pub fn take_fixed_tls(&mut self, usual: SslMode) -> Result<TlsOptions> {
        let tls = self.take_tls(usual)?;
        if tls.mode == SslMode::Preferred {
            return Err(Error::setup("this kind of server cannot offer TLS as a choice").fix("use another ssl-mode"));
        }
        Ok(tls)
    }

    /// Refuses any option that has not been taken.
    pub fn finish(&self) -> Result<()> {
        let Some(unknown) = self.options.keys().next() else { return Ok(()) };
        Err(Error::setup(format!("the URL has no option {unknown}")).fix(
            match likely_word(unknown, self.taken.iter().copied()) {
                _ if ["user", "password"].contains(&&**unknown) => "put USER:PASSWORD@ before the host".into(),
                Some(likely) => format!("did you mean {likely}?"),
                None => format!("use one of {}", self.taken.join(", ")),
            },
        ))
    }
}

/// The hosts as a URL has them, each with its port.
pub fn host_list(hosts: &[Host]) -> String {
    join(hosts, ",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_hold_anything() {
        let mut url = Url::parse("u%40x:p@/?#:%2C@A,[::1]:7/sh%20op/?SSL_MODE=required", 3306).unwrap();
        assert_eq!(url.user.as_deref(), Some("u@x"));
        assert_eq!(url.password, "p@/?#:,");
        assert_eq!(host_list(&url.hosts), "a:3306,[::1]:7");
        assert_eq!(url.path, "sh op");
        assert_eq!(url.take_tls(SslMode::Preferred).unwrap().mode, SslMode::Required);
        url.finish().unwrap();
    }

    #[test]
    fn a_misspelt_option_is_refused_with_the_likely_one() {
        let mut url = Url::parse("db?prefex=a", 1).unwrap();
        assert_eq!(url.take("prefix"), None);
        assert_eq!(url.finish().unwrap_err().fixes, ["did you mean prefix?"]);
        let url = Url::parse("db?password=a", 1).unwrap();
        assert_eq!(url.finish().unwrap_err().fixes, ["put USER:PASSWORD@ before the host"]);
    }

    #[test]
    fn an_authority_implies_that_it_is_checked() {
        let mode = |text: &str| Url::parse(text, 1).unwrap().take_tls(SslMode::Disabled).unwrap().mode;
        assert_eq!(mode("db"), SslMode::Disabled);
        assert_eq!(mode("db?ssl-ca=ca.pem"), SslMode::VerifyCa);
    }

    #[test]
    fn a_password_without_its_host_is_not_shown() {
        let error = Url::parse("user:secret/shop", 1).err().unwrap();
        assert!(!error.to_string().contains("secret"), "{error}");
    }
}
