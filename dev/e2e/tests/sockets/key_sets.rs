//! JWK sets as identity providers publish them, with keys for other purposes among those that sign.

use std::fs;

use hushnet::Peer;
use hushnet_arcade::Yard;
use serde_json::{Value, json};

use crate::{
    access::{issue, keygen},
    errors::assert_fails,
    process::{serve, start},
};

struct Fixture {
    data: tempfile::TempDir,
    /// The public half of the key that has signed the ticket.
    jwk: Value,
    ticket: String,
}

impl Fixture {
    fn new() -> Self {
        let data = tempfile::tempdir().unwrap();
        let ticket = issue(&keygen(data.path(), "signer"), "ada");
        let set = fs::read(data.path().join("keys.json")).unwrap();
        let jwk = serde_json::from_slice::<Value>(&set).unwrap()["keys"][0].take();
        Self { data, jwk, ticket }
    }

    /// The good key with one field changed, or removed if the value is null.
    fn with(&self, field: &str, value: Value) -> Value {
        let mut jwk = self.jwk.clone();
        jwk[field] = value;
        jwk.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        jwk
    }

    /// Writes the set, and returns its file.
    fn write(&self, keys: &[Value]) -> String {
        let file = self.data.path().join("keys.json");
        fs::write(&file, json!({ "keys": keys }).to_string()).unwrap();
        file.display().to_string()
    }

    /// Each key that must not verify the ticket, and the words that say why.
    fn unusable(&self) -> [(Value, &'static str); 8] {
        [
            (self.with("use", json!("enc")), "`use`"),
            (self.with("key_ops", json!(["encrypt"])), "`key_ops`"),
            (self.with("alg", json!("ECDH-ES")), "`alg`"),
            (self.with("crv", json!("X25519")), "X25519"),
            (self.with("kty", json!("AKP")), "`kty`"),
            (self.with("x", Value::Null), "lacks the field `x`"),
            (json!({ "kty": "EC", "crv": "P-256", "x": self.jwk["x"] }), "lacks the field `y`"),
            (json!({ "kty": "oct", "k": "c2hvcnQ" }), "at least 32 bytes"),
        ]
    }
}

#[test]
fn a_key_that_cannot_sign_never_verifies_and_the_message_says_why() {
    let fixture = Fixture::new();
    for (jwk, words) in fixture.unusable() {
        let file = fixture.write(&[jwk]);
        assert_fails(&format!("ticket check {} --keys {file}", fixture.ticket), 1, words);
    }
}

#[test]
fn such_keys_are_skipped_beside_a_good_one_and_do_not_count_against_the_limit() {
    let fixture = Fixture::new();
    let mut keys: Vec<_> = fixture.unusable().map(|(jwk, _)| jwk).into();
    keys.extend(keys.clone());
    keys.push(fixture.with("key_ops", json!(["verify"])));
    let file = fixture.write(&keys);
    let (mut server, url) = serve(fixture.data.path(), &format!("--ticket-keys {file}"));
    server.logged("key 6 is skipped: it lacks the field `x`");
    let builder = Peer::<Yard>::builder(&url.parse().unwrap());
    builder.ticket(fixture.ticket.parse().unwrap()).connect().unwrap();

    // A key that is added leaves the others in the file.
    keygen(fixture.data.path(), "next");
    let output = start(&format!("ticket check {} --keys {file}", fixture.ticket)).output();
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && warnings.lines().count() == 16, "{warnings}");
}
