//! TLS with pinned keys. A certificate only carries a public key: its names and dates are ignored,
//! and the handshake's signature proves that the other side holds the key. A server's certificate
//! is checked against the system's certificate authorities only if the URL pins no key.

use std::sync::{Arc, LazyLock, OnceLock};

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible,
    RootCertStore, SignatureScheme,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::verify_tls13_signature,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime},
    server::{
        ClientHello, ResolvesServerCert,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};

use crate::{
    Certificate, Fingerprint, Identity,
    browser::{BrowserSlot, HTTP_3},
    certificate::{PROVIDER, web_client_provider},
};

const ALPN: &[u8] = b"hushnet";
/// The server name (SNI) with which a client asks for the pinned key's certificate.
pub const PINNED: &str = "hushnet";

static AUTHORITIES: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(store)
});

/// Verifies a server by its pinned key, or else by the system's certificate authorities. It records
/// why it rejected a server.
#[derive(Debug)]
pub struct Pin {
    /// The key to trust. With `None`, the system's certificate authorities are trusted.
    pub expected: Option<Fingerprint>,
    /// Why a server was rejected. The text continues a sentence that starts with "the server".
    pub rejection: OnceLock<String>,
}

/// Chooses a QUIC server's certificate. Browsers get their own. A native client gets the pinned
/// key's, unless it asks for another name than [`PINNED`] and a CA-signed certificate is loaded.
#[derive(Debug)]
struct Resolver {
    pinned: Arc<CertifiedKey>,
    signed: Certificate,
    browsers: BrowserSlot,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if !hello.alpn()?.any(|protocol| protocol == ALPN) {
            return self.browsers.get().map(|browsers| browsers.certificate());
        }
        let signed = (hello.server_name() != Some(PINNED)).then(|| self.signed.resolve(hello));
        signed.flatten().or_else(|| Some(self.pinned.clone()))
    }
}

/// A verifier that accepts any key that the other side proves. A client may also present no
/// certificate, as browsers do.
#[derive(Debug)]
pub struct AnyKey;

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

/// Accepts the certificates that have one of these SHA-256 hashes, as a browser's WebTransport does.
#[derive(Debug)]
struct CertificateHashes(Vec<Vec<u8>>);

/// The settings of a QUIC client that acts as a browser, and trusts the certificates with these
/// hashes.
pub fn browser_client(hashes: Vec<Vec<u8>>) -> quinn::ClientConfig {
    let mut config = rustls::ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])
        .expect("ring has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(CertificateHashes(hashes)))
        .with_no_client_auth();
    config.alpn_protocols = vec![HTTP_3.to_vec()];
    let config = QuicClientConfig::try_from(config).expect("ring has QUIC's initial cipher suite");
    quinn::ClientConfig::new(Arc::new(config))
}

/// The settings of a TLS client over TCP that trusts the system's certificate authorities.
pub fn web_client() -> rustls::ClientConfig {
    rustls::ClientConfig::builder_with_provider(web_client_provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .with_root_certificates(AUTHORITIES.clone())
        .with_no_client_auth()
}

pub(crate) fn server(
    identity: &Identity,
    signed: Certificate,
    browsers: BrowserSlot,
) -> Result<QuicServerConfig, Error> {
    let (chain, key) = identity.credentials();
    let mut config = rustls::ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(AnyKey))
        .with_cert_resolver(Arc::new(Resolver {
            pinned: CertifiedKey::from_der(chain, key, &PROVIDER)?.into(),
            signed,
            browsers,
        }));
    config.alpn_protocols = vec![ALPN.to_vec(), HTTP_3.to_vec()];
    config.send_tls13_tickets = 0;
    Ok(config.try_into().expect("ring has QUIC's initial cipher suite"))
}

/// The methods that the client and server verifier traits have in common.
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

impl ServerCertVerifier for CertificateHashes {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let hash = ring::digest::digest(&ring::digest::SHA256, certificate);
        let is_listed = self.0.iter().any(|listed| listed == hash.as_ref());
        is_listed
            .then(ServerCertVerified::assertion)
            .ok_or(rustls::CertificateError::UnknownIssuer.into())
    }

    verify_signatures!();
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let rejection = match (self.expected, Fingerprint::of(certificate)?) {
            (Some(expected), seen) if seen == expected => {
                return Ok(ServerCertVerified::assertion());
            }
            (Some(expected), seen) => format!("has the fingerprint {seen}, not {expected}"),
            (None, _) => {
                let verifier = WebPkiServerVerifier::builder_with_provider(
                    AUTHORITIES.clone(),
                    PROVIDER.clone(),
                )
                .build();
                let verifier = verifier.map_err(|_| {
                    Error::General("the system has no trusted certificate authorities".to_owned())
                });
                match verifier
                    .and_then(|v| v.verify_server_cert(certificate, chain, name, ocsp, now))
                {
                    Ok(verified) => return Ok(verified),
                    Err(cause) => {
                        format!("has no trusted certificate, and the URL pins no key: {cause}")
                    }
                }
            }
        };
        self.rejection.get_or_init(|| rejection);
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    verify_signatures!();
}

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for AnyKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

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

/// Pairs a certificate in DER with its private key in PKCS #8 DER.
pub fn certified_key(certificate: Vec<u8>, key: Vec<u8>) -> Result<CertifiedKey, Error> {
    CertifiedKey::from_der(
        vec![certificate.into()],
        PrivatePkcs8KeyDer::from(key).into(),
        &PROVIDER,
    )
}

/// Installs this crate's rustls provider as the process's default, which HTTP clients need. Does
/// nothing if the process already has a default.
pub fn install_crypto_provider() {
    drop(web_client_provider().install_default());
}
