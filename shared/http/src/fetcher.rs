//! Makes the HTTP requests of a client that reads segments.

use hushnet_base::{Channel, CloseReason, Error, ErrorKind, HttpRequest, NetEvent};
use hushnet_proto::CloseCode;
use reqwest::{Client, ClientBuilder};

use crate::{WebUrl, body_of, client_for, describe};

/// The longest body of an error that is read.
const ERROR_BYTES: usize = 4 << 10;

/// Sends GETs to a cache and POSTs to the server. Its clones share their connections.
#[derive(Clone, Debug)]
pub struct Fetcher {
    cache: (WebUrl, Client),
    server: (WebUrl, Client),
}

fn build(url: &WebUrl, builder: ClientBuilder) -> Result<(WebUrl, Client), Error> {
    let builder =
        if url.url().scheme() == "http" && url.is_private() { builder.no_proxy() } else { builder };
    let unusable =
        |cause| Error::new(ErrorKind::Invalid, format!("cannot use {url}: {}", describe(cause)));
    Ok((url.clone(), builder.build().map_err(unusable)?))
}

impl Fetcher {
    /// `is_direct` says that no proxy stands before the server, which then is known to speak HTTP/2
    /// even without TLS.
    pub fn new(cache: &WebUrl, server: &WebUrl, is_direct: bool) -> Result<Self, Error> {
        let builder = client_for(server.url());
        let builder = if is_direct { builder.http2_prior_knowledge() } else { builder };
        Ok(Self { cache: build(cache, client_for(cache.url()))?, server: build(server, builder)? })
    }

    /// Fails if a ticket, or the pass that it buys, would cross the network in the clear.
    pub fn check_private(&self) -> Result<(), Error> {
        let open = [&self.server.0, &self.cache.0].into_iter().find(|url| !url.is_private());
        let refuse =
            |url| Error::new(ErrorKind::Invalid, format!("a ticket needs HTTPS, and not {url}"));
        open.map(refuse).map_or(Ok(()), Err)
    }

    /// Makes a request, and reports its events as [`HttpRequest`] describes.
    pub async fn fetch<F: Future<Output = ()>>(
        &self,
        request: HttpRequest,
        report: impl Fn(NetEvent) -> F,
    ) {
        let HttpRequest { path, body } = request;
        let (base, client) = if body.is_some() { &self.server } else { &self.cache };
        let request = match body {
            Some(body) => client.post(base.below(&path)).body(body),
            None => client.get(base.below(&path)),
        };
        let download = async {
            let mut response = request.send().await?;
            let status = response.status().as_u16();
            if status != 200 {
                let body = body_of(response, ERROR_BYTES).await.unwrap_or_default();
                let mut refusal = CloseReason::from_http(status, &String::from_utf8_lossy(&body));
                // These may mean that the address is wrong.
                if matches!(refusal.code, CloseCode::Unavailable | CloseCode::NotFound) {
                    refusal.reason = format!("{base}: {}", refusal.reason);
                }
                return Ok(refusal);
            }
            while let Some(chunk) = response.chunk().await? {
                report(NetEvent::Received(Channel::Stream, chunk)).await;
            }
            Ok(CloseReason::new(CloseCode::Done, ""))
        };
        let lost = |cause| {
            CloseReason::new(CloseCode::Unspecified, format!("{base}: {}", describe(cause)))
        };
        report(NetEvent::Closed(download.await.unwrap_or_else(lost))).await;
    }
}
