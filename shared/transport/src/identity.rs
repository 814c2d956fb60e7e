//! Keys, and the fingerprints by which they are known.

use std::{fmt, str::FromStr, sync::Arc};

use hushnet_base::{ClientId, Error, ErrorKind};
use rcgen::{CertificateParams, KeyPair, PublicKeyData, SignatureAlgorithm};
use ring::{digest, rand};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer},
    server::ParsedCertificate,
};

/// The SHA-256 of a public key. It is the same for every certificate of that key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    pub(crate) fn of_key(public_key_info: &[u8]) -> Self {
        let hash = digest::digest(&digest::SHA256, public_key_info);
        Self(hash.as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }

    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Result<Self, rustls::Error> {
        Ok(Self::of_key(&ParsedCertificate::try_from(certificate)?.subject_public_key_info()))
    }

    /// The id of the client that holds this key.
    pub fn client(&self) -> ClientId {
        ClientId::from_key_hash(&self.0)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Fingerprint {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut hash = [0; 32];
        hex::decode_to_slice(text, &mut hash).map(|()| Self(hash))
    }
}

/// A private key that identifies a player or a server. Keep it across restarts, so that a player
/// stays the same player and a server's join URL stays valid.
#[derive(Clone)]
pub struct Identity(Arc<Keys>);

struct Keys {
    pkcs8: Vec<u8>,
    certificate: CertificateDer<'static>,
    fingerprint: Fingerprint,
}

impl Identity {
    /// A new, random identity.
    pub fn generate() -> Self {
        Self::generate_for(&rcgen::PKCS_ED25519)
    }

    /// Reads an identity that [`to_bytes`](Self::to_bytes) has encoded.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        KeyPair::try_from(bytes).and_then(|key| Self::certify(&key)).map_err(|_| {
            Error::new(ErrorKind::Invalid, "it is not a private key in PKCS #8 DER form")
        })
    }

    /// The secret, as PKCS #8 DER. Whoever has it can act as this identity.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.pkcs8.clone()
    }

    fn generate_for(algorithm: &'static SignatureAlgorithm) -> Self {
        let identity = KeyPair::generate_for(algorithm).and_then(|key| Self::certify(&key));
        identity.expect("the system has a random source, and ring has the algorithm")
    }

    pub(crate) fn key_pair(&self) -> KeyPair {
        KeyPair::try_from(&self.0.pkcs8[..])
            .expect("the key pair was validated when it was read or generated")
    }

    fn certify(key: &KeyPair) -> Result<Self, rcgen::Error> {
        Ok(Self(Arc::new(Keys {
            pkcs8: key.serialize_der(),
            certificate: CertificateParams::default().self_signed(key)?.der().clone(),
            fingerprint: Fingerprint::of_key(&key.subject_public_key_info()),
        })))
    }

    pub(crate) fn credentials(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (vec![self.0.certificate.clone()], PrivatePkcs8KeyDer::from(self.to_bytes()).into())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({})", self.0.fingerprint)
    }
}

/// A new identity for a server. It uses P-256, whose signatures are the cheapest to check.
pub fn server_identity() -> Identity {
    Identity::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// The fingerprint of an identity's key.
pub fn fingerprint_of(identity: &Identity) -> Fingerprint {
    identity.0.fingerprint
}

/// A number from the system's random source.
pub fn random_number() -> u64 {
    let bytes = rand::generate(&rand::SystemRandom::new());
    u64::from_le_bytes(bytes.expect("the system has a random source").expose())
}
