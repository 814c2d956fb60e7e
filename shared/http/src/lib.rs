//! The HTTP client: for the feed, for webhooks and for key sets.

mod fetcher;
mod web_url;

pub use fetcher::Fetcher;
use reqwest::{Client, ClientBuilder, redirect::Policy};
pub use web_url::WebUrl;

/// A builder for a client of one server. The client follows no redirects.
pub fn client_for(url: &url::Url) -> ClientBuilder {
    hushnet_transport::install_crypto_provider();
    let builder = Client::builder().redirect(Policy::none());
    // Plain HTTP must work on a machine that has no root certificates.
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
}

/// The innermost cause of a failed request, which says what went wrong and holds no URL.
pub fn describe(error: reqwest::Error) -> String {
    let error: &dyn std::error::Error = &error.without_url();
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// Reads a response's body, unless it has more than `limit` bytes.
pub async fn body_of(mut response: reqwest::Response, limit: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend_from_slice(&chunk);
        if body.len() > limit {
            return Err(format!("the response has more than {limit} bytes"));
        }
    }
    Ok(body)
}
