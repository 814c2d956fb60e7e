//! Limits the size of requests by who sends them. A request is read before its call checks the
//! token, so only a caller with the full token may make the server hold a setup or an import.

use std::task::{Context, Poll};

use hushnet_base::limits;
use tonic::{
    Request,
    body::Body,
    codegen::{Service, http},
    metadata::MetadataMap,
    server::NamedService,
};

use crate::{Tokens, api::Api, generated::admin_server::AdminServer, tokens::Permission};

/// The largest request of any other call or caller.
const REQUEST_BYTES: usize = 16 << 10;
/// The calls that take a whole file.
const UPLOADS: [&str; 2] = ["/CreateArea", "/ImportArea"];

#[derive(Clone)]
pub(crate) struct SizeLimited {
    pub server: AdminServer<Api>,
    pub tokens: Tokens,
}

impl NamedService for SizeLimited {
    const NAME: &'static str = <AdminServer<Api> as NamedService>::NAME;
}

impl Service<http::Request<Body>> for SizeLimited {
    type Response = http::Response<Body>;
    type Error = std::convert::Infallible;
    type Future = <AdminServer<Api> as Service<http::Request<Body>>>::Future;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let mut limit = REQUEST_BYTES;
        if UPLOADS.iter().any(|call| request.uri().path().ends_with(call)) {
            let metadata = MetadataMap::from_headers(request.headers().clone());
            let caller = Request::from_parts(metadata, Default::default(), ());
            if let Err(status) = self.tokens.check(&caller, Permission::Write) {
                return Box::pin(std::future::ready(Ok(status.into_http())));
            }
            limit += limits::EXPORT_BYTES;
        }
        self.server.clone().max_decoding_message_size(limit).call(request)
    }
}
