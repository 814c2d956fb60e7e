//! A peer's settings for the feed over HTTP.

use hushnet_base::Error;
use hushnet_client::{ClientSettings, FeedChoice};
use hushnet_http::{Fetcher, WebUrl};

/// The URLs as the program has given them.
#[derive(Default)]
pub(crate) struct WebAddresses {
    pub server: Option<String>,
    pub cdn: Option<String>,
}

impl WebAddresses {
    /// Chooses how the client gets its feed. Returns its fetcher, if any address is set.
    pub fn apply(&self, settings: &mut ClientSettings) -> Result<Option<Fetcher>, Error> {
        let (server, cdn) = (self.server.as_ref(), self.cdn.as_ref());
        let Some((cache, server)) = cdn.or(server).zip(server.or(cdn)) else { return Ok(None) };
        let fetcher =
            Fetcher::new(&WebUrl::parse_base(cache)?, &WebUrl::parse_base(server)?, false)?;
        if !settings.ticket.is_empty() {
            fetcher.check_private()?;
        }
        settings.feed =
            if cdn.is_some() { FeedChoice::PreferSegments } else { FeedChoice::PreferLink };
        Ok(Some(fetcher))
    }
}
