//! Proves a native client's identity in an HTTP request, which has no TLS handshake to do that.

use hushnet_proto::Credential;
use rcgen::{PublicKeyData, SigningKey};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use webpki::RawPublicKeyEntity;

use crate::{Fingerprint, Identity, certificate::PROVIDER};

fn statement(game: &str) -> String {
    format!("hushnet credential for {game}")
}

/// A credential that is valid for every POST in this game. Like a browser's secret, it lets whoever
/// sees it vote as this identity, but not play.
pub fn credential_of(identity: &Identity, game: &str) -> Credential {
    let key = identity.key_pair();
    let signature =
        key.sign(statement(game).as_bytes()).expect("the key has signed its certificate");
    let public_key = key.subject_public_key_info().into();
    Credential { public_key, signature: signature.into(), ..Credential::default() }
}

/// The key that a credential proves, if its signature is valid.
pub fn signer_of(credential: &Credential, game: &str) -> Option<Fingerprint> {
    let encoded = SubjectPublicKeyInfoDer::from(&credential.public_key[..]);
    let (key, statement) = (RawPublicKeyEntity::try_from(&encoded).ok()?, statement(game));
    let mut algorithms = PROVIDER.signature_verification_algorithms.all.iter();
    algorithms
        .any(|&it| key.verify_signature(it, statement.as_bytes(), &credential.signature).is_ok())
        .then(|| Fingerprint::of_key(&credential.public_key))
}
