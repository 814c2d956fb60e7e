//! Delivers reports to the backend by HTTP, signed as the Standard Webhooks specification says.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use hushnet_base::{Error, ErrorKind, InvalidSetting};
use hushnet_http::{client_for, describe};
use hushnet_proto::Report;
use hushnet_store::JournalStore;
use reqwest::{Client, Url, header::CONTENT_TYPE};
use ring::hmac;

/// How often the outbox is checked for new reports.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long the backend has to answer.
const TIMEOUT: Duration = Duration::from_secs(15);
/// The first and the longest wait before a report is sent again. The wait doubles in between.
const RETRY_DELAY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(15));
/// How many requests are open at once.
const CONCURRENT_REQUESTS: usize = 8;
/// The most reports that are tried between two checks of the outbox.
const ROUND: usize = 256;
/// The least time between two warnings that deliveries fail.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Where reports are posted, and the key that signs them.
#[derive(Clone)]
pub struct Webhook {
    url: Url,
    key: hmac::Key,
}

impl fmt::Debug for Webhook {
    /// The rest of the URL may hold a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Webhook({})", self.url.origin().ascii_serialization())
    }
}

impl Webhook {
    /// `secret` is `whsec_` and then 24 to 64 bytes in base64. An error never repeats it.
    pub fn new(url: &str, secret: &str) -> Result<Self, InvalidSetting> {
        let url =
            Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| {
            InvalidSetting("the webhook's URL must start with https:// or http://".to_owned())
        })?;
        let key =
            secret.trim().strip_prefix("whsec_").and_then(|it| BASE64_STANDARD.decode(it).ok());
        let key = key.ok_or_else(|| {
            InvalidSetting("the webhook's secret must be whsec_ followed by base64".to_owned())
        })?;
        InvalidSetting::check("the number of bytes in the webhook's secret", key.len(), 24..=64)?;
        Ok(Self { url, key: hmac::Key::new(hmac::HMAC_SHA256, &key) })
    }

    async fn post(&self, client: &Client, report: &Report) -> Result<(), String> {
        let body = hushnet_protocol::report_json(report);
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let signature =
            hmac::sign(&self.key, format!("{}.{timestamp}.{body}", report.id).as_bytes());
        let request = client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", &report.id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
            .body(body);
        let status = request.send().await.map_err(describe)?.status();
        status.is_success().then_some(()).ok_or_else(|| format!("the answer is {status}"))
    }
}

/// When a report that has failed is sent again.
#[derive(Clone, Copy)]
struct Retry {
    at: Instant,
    delay: Duration,
}

/// Posts each report until the backend answers with a success, and then acknowledges it.
pub(crate) struct Sender {
    webhook: Webhook,
    client: Client,
    outbox: Arc<dyn JournalStore>,
    retries: BTreeMap<String, Retry>,
    warn_at: Instant,
}

impl Sender {
    pub fn new(webhook: Webhook, outbox: Arc<dyn JournalStore>) -> Result<Self, Error> {
        let client = client_for(&webhook.url).timeout(TIMEOUT).build().map_err(|cause| {
            Error::new(ErrorKind::Invalid, format!("cannot use the webhook: {}", describe(cause)))
        })?;
        Ok(Self { webhook, client, outbox, retries: BTreeMap::new(), warn_at: Instant::now() })
    }

    /// Runs forever. `is_ours` says whether this host sends the report with an id, since the hosts
    /// of a cluster share one outbox.
    pub async fn run(mut self, is_ours: impl Fn(&str) -> bool) {
        loop {
            let is_behind = match self.outbox.report_ids().await {
                Ok(ids) => self.send_due(ids.into_iter().filter(|id| is_ours(id)).collect()).await,
                Err(_) => false,
            };
            if !is_behind {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    /// Returns whether more reports are due, and the backend is taking them. `ids` are sorted.
    async fn send_due(&mut self, mut ids: Vec<String>) -> bool {
        self.retries.retain(|id, _| ids.binary_search(id).is_ok());
        let now = Instant::now();
        let due_at = |id: &String| self.retries.get(id).map(|retry| retry.at);
        ids.retain(|id| due_at(id).is_none_or(|at| at <= now));
        // New reports go first, so that those which the backend keeps refusing hold up no others.
        ids.sort_by_key(due_at);
        let has_more = ids.len() > ROUND;
        ids.truncate(ROUND);
        let this = &*self;
        let deliver = |id: String| async move { (this.deliver(&id).await, id) };
        let outcomes: Vec<_> =
            stream::iter(ids).map(deliver).buffer_unordered(CONCURRENT_REQUESTS).collect().await;
        let has_delivered = outcomes.iter().any(|(outcome, _)| outcome.is_ok());
        for (outcome, id) in outcomes {
            if let Err(cause) = outcome {
                self.retry_later(id, &cause);
            }
        }
        has_more && has_delivered
    }

    async fn deliver(&self, id: &str) -> Result<(), String> {
        let report = self.outbox.read_report(id).await.map_err(|error| error.to_string())?;
        // The backend may have acknowledged the report through the admin API in the meantime.
        let Some(report) = report else { return Ok(()) };
        self.webhook.post(&self.client, &report).await?;
        self.outbox.remove_reports(vec![report.id]).await.map_err(|error| error.to_string())
    }

    fn retry_later(&mut self, id: String, cause: &str) {
        let now = Instant::now();
        if now >= self.warn_at {
            self.warn_at = now + WARNING_INTERVAL;
            tracing::warn!(report = id, cause, "the webhook has failed: trying again");
        }
        let (first, longest) = RETRY_DELAY;
        let delay = self.retries.get(&id).map_or(first, |retry| longest.min(retry.delay * 2));
        self.retries.insert(id, Retry { at: now + delay, delay });
    }
}
