//! The WebTransport certificates, which browsers pin by their hashes.
//!
//! A browser accepts such a certificate only if it uses P-256 and is valid for under two weeks. So
//! there is one for each week, derived byte for byte from the event's key. All servers then have
//! the same certificate without communicating, and a page can be given the hashes for the coming
//! weeks.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use hushnet_transport::certified_key;
use p256::{
    ecdsa::{DerSignature, SigningKey, signature::Signer},
    pkcs8::EncodePrivateKey,
};
use parking_lot::Mutex;
use rcgen::{CertificateParams, DistinguishedName, DnType, PublicKeyData, SignatureAlgorithm};
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};

const WEEK: Duration = Duration::from_secs(7 * 86_400);
/// A certificate is valid for this long before and after its week, to allow for clock skew.
const MARGIN: Duration = Duration::from_secs(2 * 86_400);
/// A page gets the hashes for last week, this week, and this many more.
const WEEKS_AHEAD: u32 = 4;

/// A P-256 key that signs deterministically (RFC 6979), so that certificates are reproducible.
struct Key {
    secret: SigningKey,
    public: Box<[u8]>,
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let signature: DerSignature = self.secret.sign(message);
        Ok(signature.as_bytes().to_vec())
    }
}

/// What is cached for the current week.
struct Week {
    number: u32,
    certificate: Arc<CertifiedKey>,
    hashes: Vec<String>,
}

pub(crate) struct Certificates {
    key: Key,
    current: Mutex<Option<Week>>,
}

/// The time since the Unix epoch.
pub(crate) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Certificates {
    pub fn new(event_key: &[u8]) -> Self {
        let derive = |attempt: u8| {
            let hash = Sha256::new().chain_update("webtransport:").chain_update([attempt]);
            SigningKey::from_slice(&hash.chain_update(event_key).finalize()).ok()
        };
        let secret = (0..=u8::MAX).find_map(derive).expect("all but one hash in 2^32 is a key");
        let public = secret.verifying_key().to_sec1_point(false).as_bytes().into();
        Self { key: Key { secret, public }, current: Mutex::new(None) }
    }

    fn params(week: u32) -> CertificateParams {
        // The name means nothing, but Chromium cannot read a certificate that has no extension.
        let mut params =
            CertificateParams::new(["hushnet".to_owned()]).expect("it is a valid name");
        let start = rcgen::date_time_ymd(1970, 1, 1) + WEEK * week;
        (params.not_before, params.not_after) = (start - MARGIN, start + WEEK + MARGIN);
        params.serial_number = Some((u64::from(week) + 1).into());
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, "hushnet");
        params
    }

    fn generate(&self, week: u32) -> Vec<u8> {
        Self::params(week)
            .self_signed(&self.key)
            .expect("the certificate's parameters are valid")
            .der()
            .to_vec()
    }

    fn with_week<T>(&self, now: Duration, read: impl FnOnce(&Week) -> T) -> T {
        let number = (now.as_secs() / WEEK.as_secs()) as u32;
        let mut current = self.current.lock();
        current.take_if(|week| week.number != number);
        read(current.get_or_insert_with(|| {
            let key = self.key.secret.to_pkcs8_der().expect("a key can be encoded");
            let certificate = certified_key(self.generate(number), key.as_bytes().to_vec());
            let weeks = number.saturating_sub(1)..=number + WEEKS_AHEAD;
            Week {
                number,
                certificate: certificate.expect("the certificate was made for this key").into(),
                hashes: weeks
                    .map(|week| hex::encode(Sha256::digest(self.generate(week))))
                    .collect(),
            }
        }))
    }

    /// The certificate to present at this time.
    pub fn certificate(&self, now: Duration) -> Arc<CertifiedKey> {
        self.with_week(now, |week| week.certificate.clone())
    }

    /// The SHA-256 hashes, in hex, of the certificates that a page loaded at this time should
    /// trust.
    pub fn hashes(&self, now: Duration) -> Vec<String> {
        self.with_week(now, |week| week.hashes.clone())
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Certificates")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const PAGE_LOADED_AT: Duration = Duration::from_secs(1_798_000_000);

    fn presented_hash(server: &Certificates, now: Duration) -> String {
        hex::encode(Sha256::digest(&server.certificate(now).cert[0]))
    }

    #[test]
    fn a_page_trusts_every_server_of_its_event_for_four_weeks_and_no_other() {
        let [directory, relay, other_event] =
            [b"ours", b"ours", b"else"].map(|key| Certificates::new(key));
        let (trusted, mut seen) = (directory.hashes(PAGE_LOADED_AT), BTreeSet::new());
        for day in 0..=28 {
            let now = PAGE_LOADED_AT + Duration::from_secs(day * 86_400);
            assert!(
                trusted.contains(&presented_hash(&relay, now))
                    && !trusted.contains(&presented_hash(&other_event, now))
            );
            seen.insert(presented_hash(&relay, now));

            let params = Certificates::params(relay.with_week(now, |week| week.number));
            let now = rcgen::date_time_ymd(1970, 1, 1) + now;
            assert!(params.not_before + MARGIN <= now && now + MARGIN <= params.not_after);
            assert!(params.not_after - params.not_before < WEEK * 2);
        }
        assert_eq!(seen.len(), 5);
    }

    /// During an upgrade, a page that was loaded from an old server connects to new ones.
    #[test]
    fn a_certificate_is_the_same_in_every_version() {
        assert_eq!(
            presented_hash(&Certificates::new(b"ours"), PAGE_LOADED_AT),
            "1d6eb04af53d8fd465f849faea80a73e0f42918913140c1df52077d5973db928"
        );
    }
}
