//! The S3 client against a mock that refuses deletes and lets a write hang.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use hushnet_base::AreaId;
use hushnet_cloud::{ObjectJournalStore, open_store};
use hushnet_protocol::StorageWrite;
use hushnet_runtime::{runtime, wait};
use hushnet_store::JournalStore;
use parking_lot::Mutex;
use serde_json::json;

use crate::objects::begin;

#[derive(Default)]
struct Mock {
    objects: BTreeMap<String, Bytes>,
    has_hung: bool,
}

fn listing(mock: &Mock, query: &str) -> String {
    let prefix =
        url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "prefix").unwrap().1;
    let entries = mock.objects.iter().filter(|(key, _)| key.starts_with(&*prefix)).map(|(key, body)| {
        format!("<Contents><Key>{key}</Key><Size>{}</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>", body.len())
    });
    format!("<ListBucketResult>{}</ListBucketResult>", entries.collect::<String>())
}

async fn answer(
    State(mock): State<Arc<Mutex<Mock>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let authorization = headers["authorization"].to_str().unwrap();
    if uri.path() == "/credentials" && authorization == "pod-token" {
        let credentials = json!({"AccessKeyId": "POD", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"});
        return credentials.to_string().into_response();
    }
    if method == Method::PUT && !std::mem::replace(&mut mock.lock().has_hung, true) {
        std::future::pending::<()>().await;
    }
    let is_signed =
        authorization.contains("Credential=POD/") && authorization.contains("/eu-north-1/");
    let tags = [("etag", "\"1\""), ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")];
    let mut mock = mock.lock();
    match (method, uri.path().strip_prefix("/bucket/")) {
        (Method::PUT, Some(key)) if is_signed => {
            mock.objects.insert(key.to_owned(), body);
            tags.into_response()
        }
        (Method::GET, Some(key)) => (tags, mock.objects[key].clone()).into_response(),
        (Method::GET, None) => listing(&mock, uri.query().unwrap()).into_response(),
        _ => StatusCode::FORBIDDEN.into_response(),
    }
}

#[test]
fn an_area_sleeps_and_wakes_with_pod_identity_a_stuck_write_and_no_right_to_delete() {
    let (mock, token) = (Arc::<Mutex<Mock>>::default(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&token, "pod-token").unwrap();
    let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let server = runtime().spawn(
        axum::serve(listener, Router::new().fallback(answer).with_state(mock.clone()))
            .into_future(),
    );
    let variables = BTreeMap::from([
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{endpoint}/credentials")),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token.path().display().to_string()),
        ("AWS_DEFAULT_REGION", "eu-north-1".to_owned()),
        ("AWS_ENDPOINT_URL_S3", endpoint),
    ]);
    let bucket = open_store("s3://bucket/event", |name| variables.get(name).cloned()).unwrap();
    wait(async move {
        let (objects, area) = (ObjectJournalStore::new(bucket, Duration::MAX), AreaId::default());
        for epoch in [1, 1, 2] {
            objects.write(&area, epoch, begin(0)).await.unwrap();
            assert_eq!(objects.awake().await.unwrap(), std::slice::from_ref(&area));
            objects
                .write(&area, epoch, StorageWrite::Close { finished: None, asleep: true })
                .await
                .unwrap();
            assert_eq!(objects.awake().await.unwrap(), []);
        }
        let loaded = objects.load(&area, 3).await.unwrap();
        assert!(loaded.journal.is_some() && loaded.left_open_in.is_none() && !loaded.rewound);
    });
    assert_eq!(mock.lock().objects["event/awake/main/1"][..], [0]);
    server.abort();
}
