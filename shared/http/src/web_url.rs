//! The address of a site or a cache.

use std::{fmt, str::FromStr};

use hushnet_base::InvalidSetting;
use url::{Host, ParseError, Url};

/// An `http://` or `https://` URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebUrl(Url);

impl WebUrl {
    /// Parses the URL of a page or a cache, to which clients append paths like `feed/…`.
    pub fn parse_base(text: &str) -> Result<Self, InvalidSetting> {
        let Self(url) = text.parse()?;
        let cause = if url.query().or(url.fragment()).is_some() {
            "must have no ? or #, because clients append paths to it"
        } else if url.path().trim_end_matches('/').ends_with("/feed") {
            "must not end in /feed, because clients append that"
        } else {
            return Ok(Self(url));
        };
        Err(InvalidSetting(format!("{text:?} {cause}")))
    }

    /// The URL as it was given.
    pub fn url(&self) -> &Url {
        &self.0
    }

    /// The URL of a path below this one, whether or not this one ends in a slash.
    pub fn below(&self, path: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(&format!("{}/{path}", self.0.path().trim_end_matches('/')));
        url
    }

    /// Whether nobody on the network can read a request: it uses HTTPS, or stays on this machine.
    pub fn is_private(&self) -> bool {
        self.0.scheme() == "https"
            || match self.0.host() {
                Some(Host::Ipv4(address)) => address.is_loopback(),
                Some(Host::Ipv6(address)) => address.is_loopback(),
                host => host == Some(Host::Domain("localhost")),
            }
    }
}

impl FromStr for WebUrl {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let invalid = |cause: &dyn fmt::Display| {
            InvalidSetting(format!("{text:?} is not a URL like https://example.org/: {cause}"))
        };
        match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self(url)),
            Ok(_) | Err(ParseError::RelativeUrlWithoutBase) => {
                Err(invalid(&"it starts with neither http:// nor https://"))
            }
            Err(cause) => Err(invalid(&cause)),
        }
    }
}

impl fmt::Display for WebUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
