//! HTTP helpers for servers on loopback.

use std::net::{SocketAddr, TcpListener};

use anyhow::Result;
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

/// Finds free addresses, for programs that do not report which port they have picked.
pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    // Other tests keep taking ports on 127.0.0.1, so use another address to avoid a race.
    let sockets =
        (0..N).map(|_| TcpListener::bind("127.0.0.2:0")).collect::<Result<Vec<_>, _>>()?;
    let addresses = sockets.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| addresses[index]))
}
