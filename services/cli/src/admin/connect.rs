//! Opens the TLS connection to the admin API. No token is sent before the server is verified.

use std::{
    error::Error,
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use hushnet_transport::{AnyKey, Fingerprint, PINNED, Pin, install_crypto_provider};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

use crate::process::{Failure, Outcome};

/// The timeout for connecting, and for an HTTP/2 ping. A call itself has no deadline.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Whether a connection to this host stays on this machine. The unspecified address counts, because
/// a server that listens on all interfaces writes it into its data folder.
fn is_local(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// Connects to the admin API. With a fingerprint, the server must have that key. Without one, the
/// server must have a certificate that the system trusts, unless it is on loopback and the address
/// does not start with `https://`.
pub(super) async fn connect(at: &str, fingerprint: Option<Fingerprint>) -> Outcome<Channel> {
    let at = at.trim();
    let wrong = || Failure::usage("--at takes HOST:PORT or https://HOST:PORT");
    let (scheme, address) = at.split_once("://").unwrap_or(("http", at));
    match scheme {
        "http" | "https" => {}
        "hushnet" => {
            return Err(Failure::usage(
                "a join URL does not have the admin port: give it as --fingerprint, and HOST:PORT as --at",
            ));
        }
        _ => return Err(wrong()),
    }
    let endpoint = Endpoint::from_shared(format!("https://{address}")).map_err(|_| wrong())?;
    let host = endpoint.uri().host().ok_or_else(wrong)?.trim_matches(['[', ']']).to_owned();

    install_crypto_provider();
    let tls = |name: &str| ClientTlsConfig::new().domain_name(name).timeout(TIMEOUT);
    let pin = Arc::new(Pin { expected: fingerprint, rejection: OnceLock::new() });
    let endpoint = match fingerprint {
        Some(_) => endpoint.tls_config_with_verifier(tls(PINNED), pin.clone()),
        None if scheme == "http" && is_local(&host) => {
            endpoint.tls_config_with_verifier(tls(PINNED), Arc::new(AnyKey))
        }
        None => endpoint.tls_config_with_verifier(tls(&host), pin.clone()),
    };
    let endpoint = endpoint
        .map_err(|_| wrong())?
        .connect_timeout(TIMEOUT)
        .http2_keep_alive_interval(TIMEOUT)
        .keep_alive_timeout(TIMEOUT);
    endpoint.connect().await.map_err(|error| {
        Failure::run(match (pin.rejection.get(), fingerprint) {
            (Some(rejection), Some(_)) => format!("the server at {at} {rejection}"),
            (Some(rejection), None) => format!(
                "the server at {at} {rejection}; give the event's fingerprint or join URL as --fingerprint"
            ),
            (None, _) => {
                let causes = std::iter::successors(Some(&error as &dyn Error), |&e| e.source());
                format!("cannot reach the admin API at {at}: {}", causes.last().unwrap_or(&error))
            }
        })
    })
}
