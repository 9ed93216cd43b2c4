//! The facts about one X.509 certificate that `verifier` needs, whatever its version.

use rustls::CertificateError;
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use webpki::RawPublicKeyEntity;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName,
};
use x509_cert::{TbsCertificate, Version};

pub(super) type Algorithms = [&'static dyn SignatureVerificationAlgorithm];

pub(super) struct Certificate {
    content: TbsCertificate,
    signature: Vec<u8>,
    public_key: SubjectPublicKeyInfoDer<'static>,
}

impl Certificate {
    pub(super) fn parse(der: &CertificateDer<'_>) -> Result<Self, CertificateError> {
        let malformed = |_| CertificateError::BadEncoding;
        let parsed = x509_cert::Certificate::from_der(der).map_err(malformed)?;
        let content = parsed.tbs_certificate;
        let public_key = content.subject_public_key_info.to_der().map_err(malformed)?.into();
        Ok(Self { content, signature: parsed.signature.raw_bytes().to_vec(), public_key })
    }

    pub(super) fn public_key(&self) -> &SubjectPublicKeyInfoDer<'static> {
        &self.public_key
    }

    /// Such a certificate has no extensions.
    pub(super) fn is_version_1(&self) -> bool {
        self.content.version == Version::V1 && self.content.extensions.is_none()
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.content.issuer == self.content.subject
    }

    pub(super) fn check_dates(&self, now: UnixTime) -> Result<(), CertificateError> {
        let validity = &self.content.validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet);
        }
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired);
        }
        Ok(())
    }

    /// Whether this certificate's key made `signature`, with one of the algorithms.
    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8], with: &Algorithms) -> bool {
        let Ok(key) = RawPublicKeyEntity::try_from(&self.public_key) else { return false };
        with.iter().any(|&algorithm| key.verify_signature(algorithm, message, signature).is_ok())
    }

    pub(super) fn has_issued(&self, other: &Self, with: &Algorithms) -> bool {
        self.content.subject == other.content.issuer
            && other.content.to_der().is_ok_and(|it| self.has_signed(&it, &other.signature, with))
    }

    /// Whether it may vouch for a server, through so many other authorities below it.
    pub(super) fn is_authority(&self, authorities_below: u8) -> bool {
        let Ok(Some((_, basic))) = self.content.get::<BasicConstraints>() else { return false };
        let Ok(key_usage) = self.content.get::<KeyUsage>() else { return false };
        let Ok(purposes) = self.content.get::<ExtendedKeyUsage>() else { return false };
        let understood = [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID];
        basic.ca
            && basic.path_len_constraint.is_none_or(|most| authorities_below <= most)
            && key_usage.is_none_or(|(_, usage)| usage.key_cert_sign())
            && purposes.is_none_or(|(_, it)| it.0.contains(&rfc5280::ID_KP_SERVER_AUTH))
            && self.extensions().all(|it| !it.critical || understood.contains(&it.extn_id))
    }

    pub(super) fn constrains_names(&self) -> bool {
        self.extensions().any(|extension| extension.extn_id == NameConstraints::OID)
    }

    /// libpq's rule: the common name counts only if there is no alternative name of the host's kind.
    pub(super) fn has_common_name(&self, host: &ServerName<'_>) -> bool {
        let is_address = matches!(host, ServerName::IpAddress(_));
        let is_of_hosts_kind = |name: &GeneralName| match name {
            GeneralName::IpAddress(_) => is_address,
            GeneralName::DnsName(_) => !is_address,
            _ => false,
        };
        let Ok(alternatives) = self.content.get::<SubjectAltName>() else { return false };
        if alternatives.is_some_and(|(_, names)| names.0.iter().any(is_of_hosts_kind)) {
            return false;
        }
        let mut attributes = self.content.subject.0.iter().flat_map(|part| part.0.iter());
        let Some(name) = attributes.find(|it| it.oid == rfc4519::COMMON_NAME) else { return false };
        names_host(name.value.value(), &host.to_str(), is_address)
    }

    fn extensions(&self) -> impl Iterator<Item = &Extension> {
        self.content.extensions.iter().flatten()
    }
}

/// A `*` at the start stands for one label of a host's name.
fn names_host(name: &[u8], host: &str, is_address: bool) -> bool {
    match (name.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => {
            !is_address && domain.eq_ignore_ascii_case(rest.as_bytes())
        }
        _ => name.eq_ignore_ascii_case(host.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::names_host;

    #[test]
    fn a_wildcard_stands_for_one_label_of_a_name() {
        assert!(names_host(b"DB.example.com", "db.example.com", false));
        assert!(names_host(b"*.example.com", "db.Example.com", false));
        assert!(!names_host(b"*.example.com", "example.com", false));
        assert!(!names_host(b"*.example.com", "a.db.example.com", false));
        assert!(!names_host(b"db.example.com\0.other", "db.example.com", false));
        assert!(!names_host(b"*.0.0.1", "127.0.0.1", true));
    }
}
