//! TLS by pinned keys. A certificate is only a wrapper: its names and dates mean nothing, and the
//! handshake's signature proves that the other side holds the key. Only a URL that pins no key
//! has a server's certificate checked against the system's authorities.

use std::sync::{Arc, LazyLock, OnceLock};

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible,
    RootCertStore, SignatureScheme,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, verify_tls13_signature},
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
    certificate::PROVIDER,
    first_message::{BrowserSlot, HTTP_3},
};

const ALPN: &[u8] = b"hushnet";
/// The name that a client asks for if it wants the pinned key.
pub const PINNED: &str = "hushnet";

static AUTHORITIES: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(store)
});

/// Trusts one server key, or else the system's authorities. It remembers why it has refused a server.
#[derive(Debug)]
pub struct Pin {
    /// The key to trust.
    pub expected: Option<Fingerprint>,
    /// Why a server was refused. It continues a sentence that starts with "the server".
    pub objection: OnceLock<String>,
}

/// The pinned key, for other names the certificate, and for browsers their own.
#[derive(Debug)]
struct ByName(Arc<CertifiedKey>, Certificate, BrowserSlot);

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if !hello.alpn()?.any(|protocol| protocol == ALPN) {
            return self.2.get().map(|browsers| browsers.certificate());
        }
        let signed = (hello.server_name() != Some(PINNED)).then(|| self.1.resolve(hello));
        signed.flatten().or_else(|| Some(self.0.clone()))
    }
}

/// Lets the other side prove any key. A browser proves none.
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

pub(crate) fn server(
    identity: &Identity,
    signed: Certificate,
    browsers: BrowserSlot,
) -> Result<QuicServerConfig, Error> {
    let (chain, key) = identity.credentials();
    let mut config = rustls::ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(AnyKey))
        .with_cert_resolver(Arc::new(ByName(
            CertifiedKey::from_der(chain, key, &PROVIDER)?.into(),
            signed,
            browsers,
        )));
    config.alpn_protocols = vec![ALPN.to_vec(), HTTP_3.to_vec()];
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
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let objection = match (self.expected, Fingerprint::of(certificate)?) {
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
                let verifier = verifier
                    .map_err(|_| Error::General("the system has no authorities".to_owned()));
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
        self.objection.get_or_init(|| objection);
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

/// A certificate in DER, with its key in PKCS #8 DER.
pub fn certified_key(certificate: Vec<u8>, key: Vec<u8>) -> Result<CertifiedKey, Error> {
    CertifiedKey::from_der(
        vec![certificate.into()],
        PrivatePkcs8KeyDer::from(key).into(),
        &PROVIDER,
    )
}

/// HTTP clients take their cryptography from the process. One that has chosen keeps its choice.
pub fn choose_cryptography() {
    drop(CryptoProvider::clone(&PROVIDER).install_default());
}
