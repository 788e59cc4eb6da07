//! A private CA with one certificate for each node, as a fresh cluster has.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group::{SECP256R1, X25519};
use rustls::pki_types::PrivatePkcs8KeyDer;
use sha2::{Digest, Sha256};
use tokio_rustls::TlsAcceptor;

pub(crate) struct Certificates {
    pub ca_pem: String,
    /// For every node, in order.
    pub fingerprints: Vec<String>,
    /// For the nodes that listen, which are the first ones.
    pub acceptors: Vec<TlsAcceptor>,
}

fn fingerprint(der: &[u8]) -> String {
    Sha256::digest(der)
        .iter()
        .map(|byte| format!("{byte:02X}"))
        .collect::<Vec<_>>()
        .join(":")
}

/// PVE's nodes have RSA keys (pve-cluster: Setup.pm, `gen_pve_ssl_key`), which ring cannot make. Of the curves, P-256 is
/// nearest to them in what a client pays to check a signature.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// pveproxy leaves the key exchange to OpenSSL, which accepts a client's X25519 key at once. rustls would ask that
/// client for a P-384 key instead, unless it lacks that group.
fn crypto_provider() -> CryptoProvider {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is far quicker to build"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups = vec![X25519, SECP256R1];
    provider
}

impl Certificates {
    pub fn new(
        nodes: &[String],
        listening: usize,
        address: IpAddr,
    ) -> Result<Self, Box<dyn Error>> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params
            .distinguished_name
            .push(DnType::CommonName, "pvbook simulator CA");
        let key = new_key()?;
        let ca_pem = params.self_signed(&key)?.pem();
        let issuer = Issuer::new(params, key);

        let provider = Arc::new(crypto_provider());
        let (mut fingerprints, mut acceptors) = (Vec::new(), Vec::new());
        for node in nodes.iter().take(listening) {
            let names = [
                node.as_str(),
                "localhost",
                "127.0.0.1",
                "::1",
                &address.to_string(),
            ]
            .map(String::from);
            let mut params = CertificateParams::new(names)?;
            params
                .distinguished_name
                .push(DnType::CommonName, node.as_str());
            params.use_authority_key_identifier_extension = true;
            let key = new_key()?;
            let certificate = params.signed_by(&key, &issuer)?;
            fingerprints.push(fingerprint(certificate.der()));
            let config = ServerConfig::builder_with_provider(Arc::clone(&provider))
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(
                    vec![certificate.der().clone()],
                    PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
                )?;
            acceptors.push(TlsAcceptor::from(Arc::new(config)));
        }
        // Nobody can connect to the others, so they need a fingerprint for `/nodes` but no key.
        fingerprints.extend(
            nodes
                .iter()
                .skip(listening)
                .map(|node| fingerprint(node.as_bytes())),
        );
        Ok(Self {
            ca_pem,
            fingerprints,
            acceptors,
        })
    }
}
