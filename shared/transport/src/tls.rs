//! TLS by pinned keys. A certificate is only a wrapper: its names and dates mean nothing, and the
//! handshake's signature proves that the other side holds the key.

use std::sync::{Arc, LazyLock, OnceLock};

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible,
    SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, ring::kx_group, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    version::TLS13,
};

use crate::{Fingerprint, Identity};

const ALPN: &[u8] = b"hushnet";

#[allow(deprecated, reason = "a post-quantum hello takes two packets, and ring has none")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    // The default starts with P-384, which triples the cost of a handshake.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    Arc::new(CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() })
});

/// Trusts one server key, and remembers another if it meets one.
#[derive(Debug)]
pub(crate) struct Pin {
    pub expected: Fingerprint,
    pub impostor: OnceLock<Fingerprint>,
}

/// Lets a client prove any key.
#[derive(Debug)]
struct AnyKey;

pub(crate) fn client(pin: Arc<Pin>, identity: &Identity) -> Result<QuicClientConfig, Error> {
    let (chain, key) = identity.credentials();
    let mut config = rustls::ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(pin)
        .with_client_auth_cert(chain, key)?;
    config.alpn_protocols = vec![ALPN.to_vec()];
    config.resumption = Resumption::disabled();
    Ok(config.try_into().expect("ring has QUIC's initial cipher suite"))
}

pub(crate) fn server(identity: &Identity) -> Result<QuicServerConfig, Error> {
    let (chain, key) = identity.credentials();
    let mut config = rustls::ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(AnyKey))
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![ALPN.to_vec()];
    config.send_tls13_tickets = 0;
    Ok(config.try_into().expect("ring has QUIC's initial cipher suite"))
}

/// The part that the two verifier traits share.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls13RequiredForQuic.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &PROVIDER.signature_verification_algorithms;
            verify_tls13_signature(message, certificate, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            PROVIDER.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let seen = Fingerprint::of(certificate)?;
        if seen != self.expected {
            self.impostor.get_or_init(|| seen);
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Fingerprint::of(certificate).map(|_| ClientCertVerified::assertion())
    }

    verify_signatures!();
}
