//! Passes: the unguessable part of the feed's URLs, which a ticket buys.
//!
//! All watchers of an area have the same pass, so that a cache can share their objects. Every node
//! derives it from the event's key and the time. A pass is handed out for one period, and is
//! accepted for that period and the next.

use std::time::Duration;

use hushnet_base::AreaId;
use hushnet_proto::Pass;
use ring::hmac;
use subtle::ConstantTimeEq;

const SECRET_BYTES: usize = 16;

pub(crate) struct Passes {
    key: hmac::Key,
    period_ms: u64,
}

impl Passes {
    pub fn new(event_key: &[u8], rotation: Duration) -> Self {
        Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, event_key),
            period_ms: rotation.as_millis() as u64,
        }
    }

    fn secret(&self, area: &AreaId, period: u64) -> String {
        let tag = hmac::sign(&self.key, format!("pass {area} {period}").as_bytes());
        hex::encode(&tag.as_ref()[..SECRET_BYTES])
    }

    /// The pass at this Unix time. `random` spreads the renewals over most of the next period.
    pub fn issue(&self, area: &AreaId, now: Duration, random: u64) -> Pass {
        let (period, elapsed) =
            (now.as_millis() as u64 / self.period_ms, now.as_millis() as u64 % self.period_ms);
        let renew_in_ms = self.period_ms - elapsed + random % (self.period_ms * 3 / 4);
        Pass { secret: self.secret(area, period), renew_in_ms: renew_in_ms as u32 }
    }

    /// Whether a pass is valid. That of the next period is too, since another node's clock may be
    /// ahead.
    pub fn accepts(&self, area: &AreaId, pass: &str, now: Duration) -> bool {
        let period = now.as_millis() as u64 / self.period_ms;
        let is_of = |period| self.secret(area, period).as_bytes().ct_eq(pass.as_bytes()).into();
        (period.saturating_sub(1)..=period + 1).any(is_of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_opens_one_area_until_the_end_of_the_next_period() {
        let (passes, at) = (Passes::new(b"key", Duration::from_secs(100)), Duration::from_secs);
        let (main, other) = (AreaId::default(), "other".parse().unwrap());
        let pass = passes.issue(&main, at(1030), 74_999);
        assert_eq!(pass.renew_in_ms, 144_999);
        let accepted = [1030, 1199, 1200].map(|now| passes.accepts(&main, &pass.secret, at(now)));
        assert_eq!(accepted, [true, true, false]);
        assert!(!passes.accepts(&other, &pass.secret, at(1030)));
        assert!(!Passes::new(b"other", at(100)).accepts(&main, &pass.secret, at(1030)));
    }
}
