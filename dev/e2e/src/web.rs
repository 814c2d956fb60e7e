//! HTTP helpers for servers on loopback.

use anyhow::Result;
pub use hushnet_process::free_addresses;
use reqwest::blocking::Client;

/// A client that ignores the environment's proxies.
pub fn client() -> Result<Client> {
    hushnet_transport::install_crypto_provider();
    Ok(Client::builder().no_proxy().build()?)
}

/// The status and the body of a page.
pub fn get(address: &str, path: &str) -> Result<(u16, String)> {
    let response = client()?.get(format!("http://{address}{path}")).send()?;
    Ok((response.status().as_u16(), response.text()?))
}
