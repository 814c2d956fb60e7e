//! Answers the POSTs of watchers that read segments.

use std::sync::Arc;

use axum::{
    Extension,
    body::{Body, to_bytes},
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use hushnet_base::{CloseReason, HELLO_TIMEOUT, limits};
use hushnet_proto::{CloseCode, Hello, Post, hello::Purpose, server_message::Kind};
use hushnet_protocol::{admission::admit, key_of_secret, segments::NO_PASS};
use hushnet_transport::{Fingerprint, random_number, signer_of};
use prost::Message;
use tokio::time::timeout;

use crate::{
    certificates::now,
    exchange::{Answer, Exchange, encode_hello},
    http::{ANY_ORIGIN, refusal},
    state::Shared,
    visitor::Visitor,
};

/// Reads a POST. Returns the key that its sender has proved, and its hello.
async fn read(
    shared: &Shared,
    visitor: Visitor,
    body: Body,
) -> Result<(Fingerprint, Hello), CloseReason> {
    visitor.check_sender(shared.acceptor.access())?;
    shared.acceptor.allows(visitor.address, 0, usize::MAX)?;
    let body = timeout(HELLO_TIMEOUT, to_bytes(body, limits::CLIENT_MESSAGE_BYTES)).await;
    let post = body.ok().and_then(|body| Post::decode(body.ok()?).ok());
    let Some(Post { credential: Some(credential), hello: Some(hello) }) = post else {
        return Err(CloseReason::refused("the request is too slow, too large, or cannot be read"));
    };
    if !matches!(hello.purpose, Some(Purpose::Voices(_))) {
        return Err(CloseReason::refused("a POST can carry only voices"));
    }
    let key = match credential.secret[..].try_into() {
        Ok(secret) => Some(Fingerprint(key_of_secret(secret))),
        Err(_) => signer_of(&credential, &hello.game),
    };
    Ok((key.ok_or_else(|| CloseReason::refused("the request proves no identity"))?, hello))
}

fn respond(outcome: Result<Vec<u8>, CloseReason>) -> Response {
    match outcome {
        Ok(body) => ([(header::CACHE_CONTROL, "no-store"), ANY_ORIGIN], body).into_response(),
        Err(close_reason) => refusal(&close_reason),
    }
}

/// Takes cheers, votes, a pointer and a report of presence. The response has the receipts.
pub(crate) async fn voices(
    State(shared): State<Arc<Shared>>,
    Extension(visitor): Extension<Visitor>,
    body: Body,
) -> Response {
    let receipts = async {
        let (key, hello) = read(&shared, visitor, body).await?;
        match Exchange::open(&shared.acceptor, visitor.address, key, hello).next().await {
            Ok(Answer::Message(Kind::Receipts(receipts))) => Ok(receipts.encode_to_vec()),
            Err(close_reason) if close_reason.code != CloseCode::Done => Err(close_reason),
            _ => Ok(Vec::new()),
        }
    };
    respond(receipts.await)
}

/// Exchanges a ticket for a pass.
pub(crate) async fn pass(
    State(shared): State<Arc<Shared>>,
    Extension(visitor): Extension<Visitor>,
    body: Body,
) -> Response {
    let pass = async {
        let (key, hello) = read(&shared, visitor, body).await?;
        let request = admit(encode_hello(hello), key.client(), false)?;
        let area = request.area.clone();
        shared.acceptor.check_watcher(request, visitor.address)?;
        let open = || hushnet_proto::Pass { secret: NO_PASS.to_owned(), renew_in_ms: u32::MAX };
        let pass =
            shared.passes.as_ref().map_or_else(open, |it| it.issue(&area, now(), random_number()));
        Ok(pass.encode_to_vec())
    };
    respond(pass.await)
}
