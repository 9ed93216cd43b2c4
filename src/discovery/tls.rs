//! The certificates for a TLS connection.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use futures_rustls::TlsConnector;
use futures_rustls::pki_types::pem::PemObject;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use futures_rustls::rustls::client::WebPkiServerVerifier;
use futures_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use futures_rustls::rustls::{ClientConfig, RootCertStore};
use zookeeper_client::{self as zk, TlsOptions};

use super::{Address, Error};

/// The PEM files for [`Builder::tls`](super::Builder::tls). They are read again for each
/// connection, so renewed certificates need no restart.
///
/// Connections use rustls's default provider. If the program has set none, it becomes `aws-lc-rs`.
///
/// ```no_run
/// use pool_factory::discovery::{Discovery, Tls};
///
/// let tls = Tls::new("ca.pem").identity("pay.pem", "pay.key");
/// let discovery = Discovery::builder("zk1:2281,zk2:2281,zk3:2281").tls(tls).connect()?;
/// # Ok::<(), pool_factory::discovery::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "these settings do nothing until they are passed to `Builder::tls`"]
pub struct Tls {
    ca: PathBuf,
    /// The client's certificate and key.
    identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    /// Trusts the authorities in the file `ca`, and no others. A server's certificate must name
    /// the host as the connection string spells it.
    pub fn new(ca: impl Into<PathBuf>) -> Self {
        Self { ca: ca.into(), identity: None }
    }

    /// Shows this certificate to the servers. ZooKeeper asks for one unless its `ssl.clientAuth`
    /// says otherwise. The key must not be encrypted.
    pub fn identity(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some((certificate.into(), key.into())), ..self }
    }

    /// Checks the files and the servers' names. The client library panics on a bad name.
    pub(super) fn check(&self, servers: &[Address]) -> Result<(), Error> {
        servers.iter().try_for_each(|server| server_name(server).map(drop))?;
        self.config().map(drop)
    }

    pub(super) fn client_options(&self) -> Result<TlsOptions, zk::Error> {
        let read = |path| read(path).map_err(|error| zk::Error::UnexpectedError(error.to_string()));
        let options = TlsOptions::new().with_pem_ca(&read(&self.ca)?)?;
        match &self.identity {
            Some((certificate, key)) => options.with_pem_identity(&read(certificate)?, &read(key)?),
            None => Ok(options),
        }
    }

    /// Makes the same handshakes as the client library, which does not report why one failed.
    pub(super) fn connector(&self) -> Result<TlsConnector, Error> {
        Ok(Arc::new(self.config()?).into())
    }

    fn config(&self) -> Result<ClientConfig, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&self.ca)?);
        let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider())
            .with_crls(pem_items(&self.ca)?)
            .build()
            .map_err(|error| invalid(&self.ca, error))?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::invalid("TLS provider", "rustls", error))?
            .with_webpki_verifier(verifier);
        let Some((certificate, key_file)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        // The parser's own message may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(read(key_file)?.as_bytes())
            .map_err(|_| invalid(key_file, "it holds no unencrypted private key"))?;
        (builder.with_client_auth_cert(certificates(certificate)?, key))
            .map_err(|error| invalid(key_file, error))
    }
}

/// The process's default provider, which the client library uses. One is installed if there is
/// none, because rustls would panic in a program that has compiled in two.
fn provider() -> Arc<CryptoProvider> {
    loop {
        match CryptoProvider::get_default() {
            Some(provider) => return Arc::clone(provider),
            None => _ = aws_lc_rs::default_provider().install_default(),
        }
    }
}

pub(super) fn server_name(server: &Address) -> Result<ServerName<'static>, Error> {
    ServerName::try_from(server.host().to_owned())
        .map_err(|error| Error::invalid("TLS server name", server.host(), error))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found = pem_items(path)?;
    if found.is_empty() { Err(invalid(path, "it holds no certificate")) } else { Ok(found) }
}

fn pem_items<T: PemObject>(path: &Path) -> Result<Vec<T>, Error> {
    let items: Result<_, _> = T::pem_slice_iter(read(path)?.as_bytes()).collect();
    items.map_err(|_| invalid(path, "it is not valid PEM"))
}

fn read(path: &Path) -> Result<String, Error> {
    fs::read_to_string(path).map_err(|error| invalid(path, error))
}

fn invalid(path: &Path, reason: impl fmt::Display) -> Error {
    Error::invalid("TLS file", &path.to_string_lossy(), reason)
}
