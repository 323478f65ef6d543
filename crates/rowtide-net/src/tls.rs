//! TLS as a URL's `ssl-*` options ask for it.

use rowtide_core::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The `mysql` client's modes, from the weakest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    /// No TLS.
    Disabled,
    /// TLS if the server offers it, with any certificate.
    #[default]
    Preferred,
    /// TLS, with any certificate.
    Required,
    /// A trusted authority must have signed the certificate.
    VerifyCa,
    /// The certificate must also name the host.
    VerifyIdentity,
}

impl SslMode {
    /// Reads the value of `ssl-mode`, in any letter case.
    pub fn parse(name: &str) -> Result<Self> {
        match name.to_ascii_uppercase().replace('-', "_").as_str() {
            "DISABLED" => Ok(Self::Disabled),
            "PREFERRED" => Ok(Self::Preferred),
            "REQUIRED" => Ok(Self::Required),
            "VERIFY_CA" => Ok(Self::VerifyCa),
            "VERIFY_IDENTITY" => Ok(Self::VerifyIdentity),
            _ => Err(Error::setup(format!("there is no ssl-mode {name}"))
                .fix("use DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")),
        }
    }
}

/// How a connection is encrypted. The files are read at each connection.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsOptions {
    /// How much is demanded of the server.
    pub mode: SslMode,
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

fn unreadable(path: &Path, error: impl Display) -> Error {
    Error::setup(format!("cannot use {} for TLS: {error}", path.display())).fix("name a file in PEM format")
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    Some(all.map_err(|error| unreadable(path, error))?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unreadable(path, "it holds no certificate"))
}

impl TlsOptions {
    /// The cryptography that all our clients use.
    #[allow(deprecated, reason = "the other provider adds post-quantum key exchange, and minutes to each build")]
    pub fn provider() -> Arc<CryptoProvider> {
        Arc::new(rustls::crypto::ring::default_provider())
    }

    /// The certificates to trust. None in a mode that checks nothing.
    pub fn authorities(&self) -> Result<Vec<CertificateDer<'static>>> {
        match &self.ca {
            _ if self.mode < SslMode::VerifyCa => Ok(Vec::new()),
            Some(path) => certificates(path),
            None => Ok(rustls_native_certs::load_native_certs().certs),
        }
    }

    /// The client's certificate chain and key, if it has any.
    pub fn client_identity(&self) -> Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
        let Some((certificate, key)) = &self.identity else { return Ok(None) };
        Ok(Some((
            certificates(certificate)?,
            PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?,
        )))
    }

    /// The client's side of a handshake with this host.
    pub fn client(&self, host: &str) -> Result<ClientConnection> {
        let failed = |error: &dyn Display| Error::setup(format!("cannot set up TLS for {host}: {error}"));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.authorities()?);
        let provider = Self::provider();
        let verifier = Verifier { mode: self.mode, roots, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| failed(&error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match self.client_identity()? {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(|error| failed(&error))?,
        };
        let name = ServerName::try_from(host.to_owned()).map_err(|error| failed(&error))?;
        ClientConnection::new(Arc::new(config), name).map_err(|error| failed(&error))
    }
}

/// Checks as much as the mode asks for.
#[derive(Debug)]
struct Verifier {
    mode: SslMode,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl Verifier {
    /// Where any certificate will do, its signature proves nothing. And the check cannot read X.509 version 1.
    fn check_signature(&self, check: impl FnOnce() -> Signed) -> Signed {
        if self.mode >= SslMode::VerifyCa { check() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode >= SslMode::VerifyCa {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)?;
            if self.mode == SslMode::VerifyIdentity {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.check_signature(|| verify_tls12_signature(message, certificate, signed, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.check_signature(|| verify_tls13_signature(message, certificate, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
