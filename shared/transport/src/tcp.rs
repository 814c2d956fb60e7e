//! TLS over TCP under the event's own key, for the admin API.
//!
//! hushnet's own client pins the key's fingerprint. Other clients, such as grpcurl, can only trust
//! a certificate authority. So the key also acts as an authority, and signs its own server
//! certificate.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer};
use rustls::{
    ServerConfig,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::{Certificate, Identity, certificate::config, certified_key, tls::PINNED};

fn subject(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}

fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = subject("hushnet event");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

/// The CA certificate, in DER, with which any TLS client can verify the servers that hold this key.
pub fn authority_of(identity: &Identity) -> Vec<u8> {
    let certificate = authority_params().self_signed(&identity.key_pair());
    certificate.expect("the parameters are valid").der().to_vec()
}

fn server_certificate(identity: &Identity) -> CertifiedKey {
    let key = identity.key_pair();
    let mut params = CertificateParams::new([PINNED.to_owned()]).expect("it is a valid name");
    params.distinguished_name = subject(PINNED);
    // The default serial number follows from the key, so it would be the same as the authority's.
    params.serial_number = Some(1.into());
    let certificate = params.signed_by(&key, &Issuer::new(authority_params(), &key));
    let certificate = certificate.expect("the parameters are valid").der().to_vec();
    certified_key(certificate, identity.to_bytes()).expect("the certificate was made for this key")
}

/// Presents the operator's CA-signed certificate if there is one, unless the client asks for the
/// event's key by the name [`PINNED`].
#[derive(Debug)]
struct Resolver {
    own: Arc<CertifiedKey>,
    signed: Certificate,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if hello.server_name() == Some(PINNED) {
            return Some(self.own.clone());
        }
        self.signed.resolve(hello).or_else(|| Some(self.own.clone()))
    }
}

/// The TLS configuration for a TCP server with this ALPN protocol. It works whether or not `signed`
/// has been loaded.
pub fn tcp_server(identity: &Identity, signed: &Certificate, protocol: &str) -> Arc<ServerConfig> {
    let own = Arc::new(server_certificate(identity));
    config(Arc::new(Resolver { own, signed: signed.clone() }), &[protocol])
}
