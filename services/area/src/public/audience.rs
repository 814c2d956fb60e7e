//! The builder's settings for caches, proxies and tickets.

use std::time::Duration;

use hushnet_base::InvalidSetting;
use hushnet_node::parse_network;
use hushnet_sim::Game;

use super::ServerBuilder;

impl<G: Game> ServerBuilder<G> {
    /// The value, unless it is invalid. Its error is then kept for [`start`](Self::start).
    fn checked<T>(&mut self, value: Result<T, InvalidSetting>) -> Option<T> {
        value.map_err(|error| self.invalid.get_or_insert(error)).ok()
    }

    /// The cache through which pages fetch the feed. Its origin is the TCP port with the number of
    /// the UDP port. This implies [`browsers`](Self::browsers).
    pub fn cdn(mut self, url: &str) -> Self {
        self.ports.browsers.cdn = self.checked(hushnet_http::WebUrl::parse_base(url));
        self
    }

    /// The length of a segment of the feed over HTTP, from 500 ms to 10 s. The default is 1 s.
    pub fn segment_length(mut self, length: Duration) -> Self {
        self.settings.relay.segment_length = length;
        self
    }

    /// How far back the feed can be fetched, for replays. The default is 2 min.
    pub fn rewind(mut self, time: Duration) -> Self {
        self.settings.relay.rewind = time;
        self
    }

    /// Believes the `X-Forwarded-For` and `X-Forwarded-Proto` of the proxies at this address, or in
    /// this network, such as `10.0.0.0/8`. Those of loopback are always believed.
    pub fn trusted_proxy(mut self, network: &str) -> Self {
        let network = self.checked(parse_network(network));
        self.settings.node.access.trusted_proxies.extend(network);
        self
    }

    /// Whether browsers can reach the UDP port. If not, they use WebSockets at once. The default is
    /// that they can.
    pub fn webtransport(mut self, is_offered: bool) -> Self {
        self.ports.browsers.no_webtransport = !is_offered;
        self
    }

    /// How many voters with no ticket one IPv4 address or IPv6 /64 may have in a poll. The default
    /// is 100.
    pub fn votes_per_address(mut self, votes: u32) -> Self {
        self.settings.area.votes_per_address = votes;
        self
    }

    /// The claim `aud` that a ticket must have. The default is `hushnet`.
    pub fn ticket_audience(mut self, audience: impl Into<String>) -> Self {
        self.settings.node.access.ticket_policy.audience = audience.into();
        self
    }

    /// The claim `iss` that a ticket must have. By default it needs none.
    pub fn ticket_issuer(mut self, issuer: impl Into<String>) -> Self {
        self.settings.node.access.ticket_policy.issuer = Some(issuer.into());
        self
    }

    /// The claims `areas` and `can` of a ticket that lacks them. By default it is refused.
    pub fn ticket_defaults(mut self, areas: &[&str], rights: &[&str]) -> Self {
        let policy = &mut self.settings.node.access.ticket_policy;
        [policy.default_areas, policy.default_rights] =
            [areas, rights].map(|names| names.iter().map(|&name| name.to_owned()).collect());
        self
    }

    /// Where a page posts its ticket, to get the next one.
    pub fn renewal_url(mut self, url: &str) -> Self {
        self.ports.browsers.renewal_url = self.checked(url.parse());
        self
    }

    /// How often the feed's secret URLs change. A ban reaches a cache's watchers within twice this
    /// time. The default is 2 min.
    pub fn pass_rotation(mut self, period: Duration) -> Self {
        self.settings.node.access.pass_rotation = period;
        self
    }
}
