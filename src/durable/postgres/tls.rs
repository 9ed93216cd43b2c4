//! Turning `sslmode`, `sslrootcert`, `sslcert` and `sslkey` into a TLS client.

use std::env;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate::Certificate;
use super::url::invalid;
use super::verifier::Verifier;
use crate::durable::Error;

pub(super) struct Tls {
    settings: Settings,
    connector: MakeRustlsConnect,
}

#[derive(Default)]
struct Settings {
    /// Without any, every certificate is accepted.
    roots: Option<Roots>,
    checks_name: bool,
    /// The files with our own certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
}

enum Roots {
    File(PathBuf),
    System,
}

impl Tls {
    /// `param` gives the URL's parameters. Unless some host `is_tcp`, no file is read.
    pub(super) fn new<'a>(
        param: impl Fn(&'static str) -> Option<&'a str>,
        is_tcp: bool,
    ) -> Result<(Self, SslMode), Error> {
        let uses_system_roots = param("sslrootcert") == Some("system");
        let default_mode = if uses_system_roots { "verify-full" } else { "prefer" };
        let mode = param("sslmode").unwrap_or(default_mode);
        if uses_system_roots && mode != "verify-full" {
            return Err(invalid("sslrootcert=system needs sslmode=verify-full"));
        }
        let negotiation = match mode {
            "disable" => SslMode::Disable,
            "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => {
                let known = "disable, prefer, require, verify-ca or verify-full";
                return Err(invalid(format!("sslmode must be {known}")));
            }
        };

        let mut settings = Settings::default();
        if is_tcp && negotiation != SslMode::Disable {
            settings.roots = find_roots(param("sslrootcert"));
            if settings.roots.is_none() && mode.starts_with("verify") {
                let advice = "set sslrootcert to a file that exists, or to system";
                return Err(invalid(format!("sslmode={mode} needs root certificates: {advice}")));
            }
            settings.checks_name = mode == "verify-full";
            settings.identity = match (param("sslcert"), param("sslkey")) {
                (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
                (None, None) => None,
                _ => return Err(invalid("sslcert and sslkey must be given together")),
            };
        }
        Ok((Self { connector: settings.load()?, settings }, negotiation))
    }

    pub(super) fn connector(&self) -> MakeRustlsConnect {
        self.connector.clone()
    }

    /// Reads the files again. If they are only half replaced, what was read before stays in use.
    pub(super) fn reload(&mut self) {
        if let Ok(connector) = self.settings.load() {
            self.connector = connector;
        }
    }
}

impl Settings {
    fn load(&self) -> Result<MakeRustlsConnect, Error> {
        // Not the default provider: rustls panics for want of one if a program has compiled in two.
        // ring is marked for its lack of post-quantum algorithms, but it is far lighter to build.
        #[allow(deprecated)]
        let provider = Arc::new(ring::default_provider());
        let roots = self.roots.as_ref().map(Roots::load).transpose()?;
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()
            .map_err(invalid)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                roots,
                checks_name: self.checks_name,
                algorithms,
            }));
        let mut config = match &self.identity {
            Some((certificate, key)) => {
                let identity = SingleCertAndKey::from(load_identity(certificate, key, &provider)?);
                builder.with_client_cert_resolver(Arc::new(identity))
            }
            None => builder.with_no_client_auth(),
        };
        // PostgreSQL resumes no sessions.
        config.resumption = Resumption::disabled();
        Ok(MakeRustlsConnect::new(config))
    }
}

impl Roots {
    fn load(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        match self {
            Self::File(file) => read_certificates("sslrootcert", file),
            Self::System => {
                let roots = rustls_native_certs::load_native_certs().certs;
                if roots.is_empty() {
                    return Err(unusable("sslrootcert", "the system has no root certificates"));
                }
                Ok(roots)
            }
        }
    }
}

/// As in libpq, even the weaker modes check the chain if the file is there.
fn find_roots(param: Option<&str>) -> Option<Roots> {
    let file = match param {
        Some("system") => return Some(Roots::System),
        Some(file) => PathBuf::from(file),
        None if cfg!(windows) => Path::new(&env::var_os("APPDATA")?).join("postgresql/root.crt"),
        None => Path::new(&env::var_os("HOME")?).join(".postgresql/root.crt"),
    };
    file.exists().then_some(Roots::File(file))
}

fn load_identity(
    certificate: &Path,
    key: &Path,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, Error> {
    let chain = read_certificates("sslcert", certificate)?;
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| unreadable("sslkey", "PEM key that is not encrypted", error))?;
    let key = provider.key_provider.load_private_key(key).map_err(|it| unusable("sslkey", it))?;
    // rustls has this check too, but not for certificates of version 1.
    let own = Certificate::parse(&chain[0]).map_err(|error| unusable("sslcert", error))?;
    if key.public_key().is_some_and(|public| public != *own.public_key()) {
        return Err(unusable("sslkey", "it is not the key of the certificate in sslcert"));
    }
    Ok(CertifiedKey::new(chain, key))
}

/// Returns at least one.
fn read_certificates(param: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    let error = match found {
        Ok(certificates) if !certificates.is_empty() => return Ok(certificates),
        Ok(_) => pem::Error::NoItemsFound,
        Err(error) => error,
    };
    Err(unreadable(param, "PEM certificate", error))
}

/// The parser's own errors are left out, since they can quote a line of a key.
fn unreadable(param: &str, wanted: &str, error: pem::Error) -> Error {
    match error {
        pem::Error::Io(error) => unusable(param, error),
        _ => unusable(param, format!("the file holds no {wanted}")),
    }
}

fn unusable(param: &str, reason: impl Display) -> Error {
    invalid(format!("{param}: {reason}"))
}
