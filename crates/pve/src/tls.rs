//! Which certificates to trust. A refusal keeps the fingerprint, so that the error can say what to pin.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex, OnceLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, OtherError, RootCertStore,
    SignatureScheme,
};
use sha2::{Digest, Sha256};

use crate::Invalid;

/// The SHA-256 of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

impl FromStr for Fingerprint {
    type Err = Invalid;

    /// Takes either case, with or without colons, and with the prefix that `openssl x509` prints.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let digits = text
            .rsplit('=')
            .next()
            .unwrap_or(text)
            .trim()
            .to_ascii_lowercase();
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits.trim_start_matches("sha256").replace(':', ""), &mut bytes).map_err(|_| {
            Invalid("not a SHA-256 fingerprint: expected 32 pairs of hex digits, as `pvenode cert info` shows".into())
        })?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

/// What a server's certificate must satisfy. Every demand that is made holds; with none, the system's
/// authorities decide.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Trust {
    /// It must be one of these. Each node has its own certificate.
    pub fingerprints: Vec<Fingerprint>,
    /// It must be signed by an authority in this PEM file.
    pub ca_file: Option<PathBuf>,
    /// False skips the check against authorities, but never a pinned fingerprint.
    pub validate_certs: bool,
}

impl Default for Trust {
    fn default() -> Self {
        Self {
            fingerprints: Vec::new(),
            ca_file: None,
            validate_certs: true,
        }
    }
}

/// Why a handshake was broken off. It travels up inside the connection error.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct Untrusted {
    pub reason: String,
    pub seen: Fingerprint,
}

/// The TLS error behind a failed request, if that is its cause.
pub(crate) fn tls_error(error: &reqwest::Error) -> Option<&rustls::Error> {
    crate::http::causes(error).find_map(|cause| cause.downcast_ref())
}

/// Why [`Verifier`] refused the server's certificate, if that is why a request failed.
pub(crate) fn refusal(error: &reqwest::Error) -> Option<&Untrusted> {
    match tls_error(error)? {
        rustls::Error::InvalidCertificate(CertificateError::Other(other)) => other.0.downcast_ref(),
        _ => None,
    }
}

#[derive(Debug)]
pub(crate) struct Verifier {
    trust: Trust,
    provider: Arc<CryptoProvider>,
    own_authorities: Option<Arc<WebPkiServerVerifier>>,
    /// Loaded on first use, as reading the system's store takes longer than the rest of start-up.
    system: OnceLock<Result<rustls_platform_verifier::Verifier, rustls::Error>>,
    last_seen: Mutex<Option<Fingerprint>>,
}

impl Verifier {
    pub fn new(trust: &Trust) -> Result<Arc<Self>, Invalid> {
        let provider = Arc::new(crypto_provider());
        let ca_file = trust.ca_file.as_deref().filter(|_| trust.validate_certs);
        let own_authorities = ca_file
            .map(|path| authorities(path, &provider))
            .transpose()?;
        let (system, last_seen) = Default::default();
        Ok(Arc::new(Self {
            trust: trust.clone(),
            provider,
            own_authorities,
            system,
            last_seen,
        }))
    }

    /// Each config has its own cache of TLS sessions. pveproxy ends the connection after every write and status
    /// read, by passing on its inner hop's `Connection: close` (pve-http-server: AnyEvent.pm, `response`), so most
    /// requests begin with a handshake. A resumed one needs no certificate and no signature.
    pub fn config(self: &Arc<Self>) -> Result<ClientConfig, Invalid> {
        let builder = ClientConfig::builder_with_provider(Arc::clone(&self.provider))
            .with_safe_default_protocol_versions()
            .map_err(|cause| Invalid(format!("cannot set up TLS: {cause}")))?;
        Ok(builder
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_no_client_auth())
    }

    pub fn last_seen(&self) -> Option<Fingerprint> {
        *self.last_seen.lock().ok()?
    }

    fn authority(&self) -> Result<Option<&dyn ServerCertVerifier>, rustls::Error> {
        if let Some(own) = &self.own_authorities {
            return Ok(Some(own.as_ref()));
        }
        if !self.trust.validate_certs || !self.trust.fingerprints.is_empty() {
            return Ok(None);
        }
        match self
            .system
            .get_or_init(|| rustls_platform_verifier::Verifier::new(Arc::clone(&self.provider)))
        {
            Ok(system) => Ok(Some(system)),
            Err(cause) => Err(cause.clone()),
        }
    }
}

/// The client offers a key for the first group in the list, and every connection makes a new one, even when it resumes
/// a session. The default first group, P-384, costs each side about ten times as much as X25519.
fn crypto_provider() -> CryptoProvider {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is far quicker to build"
    )]
    let defaults = rustls::crypto::ring::default_provider();
    CryptoProvider {
        kx_groups: vec![X25519, SECP256R1, SECP384R1],
        ..defaults
    }
}

fn authorities(
    path: &Path,
    provider: &Arc<CryptoProvider>,
) -> Result<Arc<WebPkiServerVerifier>, Invalid> {
    let unusable = |cause: &dyn fmt::Display| {
        Invalid(format!(
            "cannot use the CA file {}: {cause}",
            path.display()
        ))
    };
    let pem = std::fs::read(path).map_err(|cause| unusable(&cause))?;
    let mut roots = RootCertStore::empty();
    for certificate in
        CertificateDer::pem_slice_iter(pem.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&pem))
    {
        roots
            .add(certificate.map_err(|cause| unusable(&cause))?)
            .map_err(|cause| unusable(&cause))?;
    }
    WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(provider))
        .build()
        .map_err(|_| unusable(&"it holds no PEM certificate"))
}

fn explain(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "it is self-signed, or signed by an unknown authority".into()
        }
        rustls::Error::InvalidCertificate(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let seen = Fingerprint(Sha256::digest(certificate).into());
        if let Ok(mut last) = self.last_seen.lock() {
            *last = Some(seen);
        }
        let refuse = |reason: String| {
            CertificateError::Other(OtherError(Arc::new(Untrusted { reason, seen })))
        };
        if !self.trust.fingerprints.is_empty() && !self.trust.fingerprints.contains(&seen) {
            return Err(refuse("it does not match the pinned fingerprint".into()).into());
        }
        let verdict = self.authority().and_then(|authority| match authority {
            Some(authority) => {
                authority.verify_server_cert(certificate, intermediates, name, ocsp, now)
            }
            None => Ok(ServerCertVerified::assertion()),
        });
        verdict.map_err(|error| refuse(explain(&error)).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider
            .signature_verification_algorithms
            .supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rustls::NamedGroup;

    use super::*;

    #[test]
    fn the_cheapest_key_exchange_is_offered_first_and_the_nist_curves_remain() {
        let config = Verifier::new(&Trust::default()).unwrap().config().unwrap();
        let groups = &config.crypto_provider().kx_groups;
        let names: Vec<_> = groups.iter().map(|group| group.name()).collect();
        assert_eq!(
            names,
            [
                NamedGroup::X25519,
                NamedGroup::secp256r1,
                NamedGroup::secp384r1
            ]
        );
    }
}
