//! A client's two links: one for the feed, and one to the host.

/// What a link is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Watching: sealed, filtered facts on the ordered stream.
    Feed,
    /// Playing: all facts, both ways, as datagrams.
    Host,
}

/// One value for each [`Route`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByRoute<T> {
    pub(super) feed: T,
    pub(super) host: T,
}

impl<T> std::ops::Index<Route> for ByRoute<T> {
    type Output = T;

    fn index(&self, route: Route) -> &T {
        if route == Route::Feed { &self.feed } else { &self.host }
    }
}

impl<T> std::ops::IndexMut<Route> for ByRoute<T> {
    fn index_mut(&mut self, route: Route) -> &mut T {
        if route == Route::Feed { &mut self.feed } else { &mut self.host }
    }
}
