//! How a hosted client reaches its servers: by links, and by HTTP requests.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hushnet_base::{HttpRequest, LinkId};
#[cfg(feature = "http")]
use hushnet_http::Fetcher;
use hushnet_transport::{DialError, DialEvent, Dialer, Link, LinkTable, Reader};
use tokio_util::sync::CancellationToken;

/// Opens a link to an address, or to the entry point, by another transport than native QUIC.
pub type OtherTransport = Arc<
    dyn Fn(Option<String>) -> BoxFuture<'static, Result<(Link, Reader), DialError>> + Send + Sync,
>;

/// What a client's state machines have asked for.
pub enum Destination {
    /// A link to this address, or else to the entry point.
    Address(Option<String>),
    /// An HTTP request.
    Http(HttpRequest),
}

/// Opens a client's links, and makes its requests.
pub struct Connector {
    /// Dials QUIC links.
    pub dialer: Dialer,
    /// Takes the dialer's place, in a load test.
    pub transport: Option<OtherTransport>,
    /// Makes the requests. A client whose settings allow segments must have one.
    #[cfg(feature = "http")]
    pub fetcher: Option<Fetcher>,
}

impl Connector {
    /// Reports the events of a link or a request until it ends. It must be registered in `table`.
    pub async fn run<F: Future<Output = ()>>(
        &self,
        table: &LinkTable,
        registered: (LinkId, CancellationToken),
        destination: Destination,
        report: impl Fn(DialEvent) -> F,
    ) {
        match (destination, &self.transport) {
            (Destination::Address(address), None) => {
                table.dial(registered, &self.dialer, address, report).await
            }
            (Destination::Address(address), Some(dial)) => {
                Box::pin(table.open(registered, dial(address), report)).await;
            }
            #[cfg(feature = "http")]
            (Destination::Http(request), _) if let Some(fetcher) = &self.fetcher => {
                let fetching = fetcher.fetch(request, |event| report(DialEvent::Net(event)));
                table.run_task(registered, Box::pin(fetching)).await;
            }
            (Destination::Http(_), _) => unreachable!("a client with no fetcher reads no segments"),
        }
    }
}
