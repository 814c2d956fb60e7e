//! A CA-signed certificate, for clients that do not pin the server's key.

use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    crypto::{CryptoProvider, ring::kx_group},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

/// A shared slot for a CA-signed certificate. It starts empty, and can be reloaded at any time
/// without affecting open connections.
#[derive(Clone, Debug, Default)]
pub struct Certificate(Arc<RwLock<Option<Arc<CertifiedKey>>>>);

impl Certificate {
    /// Loads a certificate chain and its private key, both in PEM. On an error, the previous
    /// certificate stays in use.
    pub fn load(&self, chain: &[u8], key: &[u8]) -> Result<(), String> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().ok();
        let chain =
            chain.filter(|chain| !chain.is_empty()).ok_or("the certificate is not in PEM form")?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "the key is not a private key in PEM form")?;
        let certified = CertifiedKey::from_der(chain, key, &PROVIDER);
        let certified = certified
            .map_err(|cause| format!("the key does not match the certificate: {cause}"))?;
        *self.0.write() = Some(Arc::new(certified));
        Ok(())
    }

    /// The TLS configuration for a TCP server with these ALPN protocols, or `None` if no
    /// certificate has been loaded.
    pub fn for_tcp(&self, protocols: &[&str]) -> Option<Arc<ServerConfig>> {
        self.0.read().as_ref()?;
        Some(config(Arc::new(self.clone()), protocols))
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

/// The TLS configuration for a TCP server that does not authenticate its clients.
pub(crate) fn config(
    resolver: Arc<dyn ResolvesServerCert>,
    protocols: &[&str],
) -> Arc<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .with_no_client_auth()
        .with_cert_resolver(resolver);
    config.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
    Arc::new(config)
}

/// The cryptography of servers, and of clients over QUIC.
#[allow(deprecated, reason = "a post-quantum hello takes two packets, and ring has none")]
pub(crate) static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    // P-384 triples the cost of a handshake. A rustls server that has it always chooses it, wherever
    // it stands in the list.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    Arc::new(CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() })
});

/// The cryptography of clients over TCP. In TLS 1.2, a server with a P-384 certificate needs the
/// client to offer that curve.
pub(crate) fn web_client_provider() -> CryptoProvider {
    let mut provider = CryptoProvider::clone(&PROVIDER);
    provider.kx_groups.push(kx_group::SECP384R1);
    provider
}
