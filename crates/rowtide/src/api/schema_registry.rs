//! A schema registry that has Confluent's API.

use super::Address;
use super::url::Url;
use crate::util::http::{Http, basic, escaped};
use rowtide_core::formats::Registry;
use rowtide_core::{Error, Result};
use rowtide_net::{SslMode, TlsOptions};
use serde_json::{Value, json};
use std::time::Duration;
use ureq::http::Method;

const TIMEOUT: Duration = Duration::from_secs(30);

/// What `--schema-registry` takes.
#[derive(Clone)]
pub struct RegistryUrl {
    url: Url,
    tls: TlsOptions,
}

impl RegistryUrl {
    /// It connects to nothing.
    pub fn parse(text: &str) -> Result<Self> {
        let address = Address::new(text);
        let rest = address.under(&["http", "https"]);
        let rest = rest.ok_or_else(|| Error::setup("it is no web URL").fix("write it like http://registry:8081"))?;
        let is_https = address.scheme == "https";
        let mut url = Url::parse(rest, if is_https { 443 } else { 80 })?;
        let tls = url.take_fixed_tls(if is_https { SslMode::VerifyIdentity } else { SslMode::Disabled })?;
        url.finish().map(|()| Self { url, tls })
    }
}

pub(super) struct SchemaRegistry {
    url: Url,
    http: Http,
}

impl SchemaRegistry {
    pub fn new(RegistryUrl { url, tls }: &RegistryUrl) -> Result<Self> {
        let authorization = url.user.as_ref().map(|user| basic(user, &url.password));
        Ok(Self { url: url.clone(), http: Http::new(tls, authorization, TIMEOUT)? })
    }

    pub fn probe(&self) -> Result<()> {
        match self.ask(Method::GET, "subjects", &[]) {
            Ok(Value::Array(_)) => Ok(()),
            Err(error) if error.code != Some(404) => Err(error),
            _ => Err(Error::setup(format!("{} does not answer as a schema registry would", self.url.hosts[0]))
                .fix("check the port and the path. Apicurio's is /apis/ccompat/v7")),
        }
    }

    fn ask(&self, method: Method, path: &str, body: &[u8]) -> Result<Value> {
        let parts = self.url.path.split('/').filter(|part| !part.is_empty());
        let path = String::from_iter(parts.map(|part| escaped(part) + "/")) + path;
        let content = ("application/vnd.schemaregistry.v1+json", body);
        let answer =
            rowtide_net::first_to_answer(&self.url.hosts, |host| self.http.exchange(host, &method, &path, content))
                .map_err(|error| error.context("the schema registry"))?;
        let status = answer.status().as_u16();
        let json = serde_json::from_slice::<Value>(answer.body()).unwrap_or_default();
        let cause =
            format!("the schema registry says: {:.400} ({status})", json["message"].as_str().unwrap_or("nothing"));
        let error = match status {
            200 => return Ok(json),
            401 => Error::setup(cause).fix("check the user and the password in --schema-registry"),
            403 => Error::setup(cause).fix("let the account read and write the subjects of these topics"),
            408 | 429 | 500.. => Error::retry(cause),
            _ => Error::stop(cause),
        };
        Err(Error { code: Some(status.into()), ..error })
    }
}

fn id_in(answer: &Value) -> Result<u32> {
    let id = answer["id"].as_u64().and_then(|id| id.try_into().ok());
    id.ok_or_else(|| Error::stop("the schema registry has given no id").fix("check the URL of --schema-registry"))
}

impl Registry for SchemaRegistry {
    fn latest(&mut self, subject: &str) -> Result<Option<(u32, Value)>> {
        match self.ask(Method::GET, &format!("subjects/{}/versions/latest", escaped(subject)), &[]) {
            Err(error) if error.code == Some(404) => Ok(None),
            answer => answer.and_then(|answer| {
                let schema = answer["schema"].as_str().and_then(|text| serde_json::from_str(text).ok());
                Ok(Some((id_in(&answer)?, schema.unwrap_or_default())))
            }),
        }
    }

    fn register(&mut self, subject: &str, schema: &Value) -> Result<u32> {
        let body = json!({"schema": schema.to_string()}).to_string();
        let post = || self.ask(Method::POST, &format!("subjects/{}/versions", escaped(subject)), body.as_bytes());
        // Apicurio gives these answers too if another client registers something at the same moment.
        let again = |error: Error| if matches!(error.code, Some(409 | 500)) { post() } else { Err(error) };
        match post().or_else(again).or_else(again) {
            Err(error) if error.code == Some(409) => Err(error
                .context(format!("the new schema of {subject} does not fit the earlier ones"))
                .fix(format!(
                    r#"once its consumers can read both, PUT {{"compatibility": "NONE"}} to the registry's /config/{subject}, run again, and set it back"#
                ))
                .fix("give the changed column a new name with --rename-column")),
            answer => id_in(&answer?),
        }
    }
}
