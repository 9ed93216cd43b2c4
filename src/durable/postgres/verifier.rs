//! Checking a server's certificate as libpq does.
//!
//! rustls follows the rules of the web, and checks every certificate that was made by them. But
//! PostgreSQL's manual has people make three kinds that it rejects:
//!
//! - One that is signed by itself, and is marked as an authority. It is trusted if it is a root.
//! - One of X.509 version 1. We follow its chain ourselves.
//! - One that names its host only in the common name. We compare that name.
//!
//! An authority may be limited to certain names. Nothing compares a common name with those limits,
//! so such an authority cannot vouch for the last two kinds.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificate::Certificate;

/// The most authorities between a server and its root.
const MAX_INTERMEDIATES: u8 = 6;

#[derive(Debug)]
pub(super) struct Verifier {
    /// Without any, every certificate is accepted. The server must still have its key.
    pub(super) roots: Option<Vec<CertificateDer<'static>>>,
    pub(super) checks_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn follow_chain(
        &self,
        server: &Certificate,
        intermediates: &[CertificateDer<'_>],
        roots: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let current = |all: &[CertificateDer<'_>]| -> Vec<_> {
            let parsed = all.iter().flat_map(Certificate::parse);
            parsed.filter(|it| it.check_dates(now).is_ok()).collect()
        };
        let (intermediates, roots) = (current(intermediates), current(roots));
        server.check_dates(now)?;
        let mut subject = server;
        for below in 0..=MAX_INTERMEDIATES {
            let has_issued = |it: &Certificate| it.has_issued(subject, self.algorithms.all);
            // A root of version 1 has no way to say that it is an authority.
            let may_be_root = |it: &Certificate| it.is_version_1() || it.is_authority(below);
            if roots.iter().any(|root| may_be_root(root) && has_issued(root)) {
                return Ok(());
            }
            match intermediates.iter().find(|it| it.is_authority(below) && has_issued(it)) {
                Some(issuer) => subject = issuer,
                None => break,
            }
        }
        Err(CertificateError::UnknownIssuer)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let server = Certificate::parse(der)?;

        let uses_common_name = self.checks_name && server.has_common_name(host);
        if self.checks_name && !uses_common_name {
            if server.is_version_1() {
                return Err(CertificateError::NotValidForName.into());
            }
            verify_server_name(&ParsedCertificate::try_from(der)?, host)?;
        }

        let (mut intermediates, mut roots) = (intermediates.to_vec(), roots.clone());
        if uses_common_name || server.is_version_1() {
            intermediates.retain(may_vouch_for_any_name);
            roots.retain(may_vouch_for_any_name);
        }
        if server.is_self_issued() && roots.contains(der) {
            server.check_dates(now)?;
        } else if server.is_version_1() {
            self.follow_chain(&server, &intermediates, &roots, now)?;
        } else {
            let mut anchors = RootCertStore::empty();
            anchors.add_parsable_certificates(roots);
            let (server, with) = (ParsedCertificate::try_from(der)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &server,
                &anchors,
                &intermediates,
                now,
                with,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let server = Certificate::parse(der)?;
        for (scheme, with) in self.algorithms.mapping {
            if *scheme == signed.scheme && server.has_signed(message, signed.signature(), with) {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let server = Certificate::parse(der)?;
        verify_tls13_signature_with_raw_key(message, server.public_key(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn may_vouch_for_any_name(authority: &CertificateDer<'_>) -> bool {
    Certificate::parse(authority).is_ok_and(|it| !it.constrains_names())
}
