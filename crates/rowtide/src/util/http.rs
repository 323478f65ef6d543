//! HTTP to a server, with TLS and a login.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rowtide_core::{Error, Result};
use rowtide_net::{CONNECT_TIMEOUT, Host, SslMode, TlsOptions};
use std::sync::Arc;
use std::time::Duration;
use ureq::Agent;
use ureq::http::{Method, Request, Response};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

const UNSAFE_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A name as it may stand in a URL's path or query.
pub fn escaped(name: &str) -> String {
    utf8_percent_encode(name, UNSAFE_IN_URLS).to_string()
}

/// The header `authorization` for a user and a password.
pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64.encode(format!("{user}:{password}")))
}

/// Clones share one pool of connections. It follows no redirect and uses no proxy, so a login goes only to its host.
#[derive(Clone)]
pub struct Http {
    agent: Agent,
    scheme: &'static str,
    authorization: Option<Arc<str>>,
    /// How long one exchange may take.
    pub timeout: Duration,
}

fn tls_config(tls: &TlsOptions) -> Result<TlsConfig> {
    let owned = |der: &[u8]| Certificate::from_der(der).to_owned();
    let identity = tls.client_identity()?.zip(tls.identity.as_ref()).and_then(|((chain, _), (_, key))| {
        let chain: Vec<_> = chain.iter().map(|der| owned(der)).collect();
        Some(ClientCert::new_with_certs(&chain, PrivateKey::from_pem(&std::fs::read(key).ok()?).ok()?))
    });
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(TlsOptions::provider())
        .root_certs(RootCerts::from(tls.authorities()?.iter().map(|der| owned(der))))
        .disable_verification(tls.mode < SslMode::VerifyCa)
        .client_cert(identity)
        .build())
}

impl Http {
    /// It connects to nothing yet.
    pub fn new(tls: &TlsOptions, authorization: Option<String>, timeout: Duration) -> Result<Self> {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .max_idle_connections(256)
            .max_idle_connections_per_host(256)
            .tls_config(tls_config(tls)?);
        Ok(Self {
            agent: config.build().into(),
            scheme: if tls.mode == SslMode::Disabled { "http" } else { "https" },
            authorization: authorization.map(Arc::from),
            timeout,
        })
    }

    /// Sends a body of this content type, and reads the whole answer. No status is an error.
    pub fn exchange(
        &self,
        host: &Host,
        method: &Method,
        path: &str,
        (kind, body): (&str, &[u8]),
    ) -> Result<Response<Vec<u8>>> {
        let mut request = Request::builder().method(method).uri(format!("{}://{host}/{path}", self.scheme));
        request = request.header("content-type", kind);
        if let Some(authorization) = self.authorization.as_deref() {
            request = request.header("authorization", authorization);
        }
        let request =
            request.body(body).map_err(|_| Error::setup("the URL's host or api-key cannot be sent").fix("mend it"))?;
        let request = self.agent.configure_request(request).timeout_global(Some(self.timeout)).build();
        let answer = self.agent.run(request).and_then(|response| {
            let (head, mut body) = response.into_parts();
            Ok(Response::from_parts(head, body.with_config().limit(u64::MAX).read_to_vec()?))
        });
        answer.map_err(|error| match error.to_string() {
            cause if cause.contains("certificate") => Error::setup(format!("{host}: {cause}"))
                .fix("name the authority that signed the server's certificate, with ?ssl-ca=FILE"),
            cause => Error::retry(format!("cannot reach {host}: {cause}"))
                .fix("check that the server runs, its host and port, and whether it needs ?ssl-mode=VERIFY_IDENTITY"),
        })
    }
}
