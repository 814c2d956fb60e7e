//! The join URL: `hushnet://FINGERPRINT@HOST:PORT/AREA`.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use hushnet_base::{AreaId, Error, ErrorKind};

use crate::{Fingerprint, tls::PINNED};

/// The most addresses that one URL may list.
pub(crate) const ADDRESSES: usize = 8;
/// The longest name that DNS allows.
const HOST_BYTES: usize = 253;

/// The address of an area, and the key that its server must have:
/// `hushnet://FINGERPRINT@HOST:PORT/AREA`.
///
/// A URL may list up to eight directories as `HOST:PORT`, separated by commas. The first to answer
/// is used. Without `FINGERPRINT@`, every server must have a certificate that the system trusts for
/// the first host name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub(crate) fingerprint: Option<Fingerprint>,
    /// One or more `HOST:PORT`, separated by commas.
    address: String,
    area: AreaId,
}

impl Url {
    /// The server name (SNI) for the TLS handshake.
    pub(crate) fn server_name(&self) -> &str {
        let first = self.address.split(',').next().and_then(|first| first.rsplit_once(':'));
        first
            .filter(|_| self.fingerprint.is_none())
            .map_or(PINNED, |(host, _)| host.trim_matches(['[', ']']))
    }

    /// The area that this URL names.
    pub fn area(&self) -> &AreaId {
        &self.area
    }

    /// The same server's URL for another area.
    pub fn with_area(&self, area: AreaId) -> Self {
        Self { area, ..self.clone() }
    }
}

/// Builds the URL of an area. `address` is one or more `HOST:PORT`, separated by commas.
pub fn url_of(
    fingerprint: impl Into<Option<Fingerprint>>,
    address: &str,
    area: AreaId,
) -> Result<Url, Error> {
    if address.split(',').count() > ADDRESSES {
        return Err(invalid(format!("there are more than {ADDRESSES} addresses")));
    }
    address.split(',').try_for_each(check_address)?;
    Ok(Url { fingerprint: fingerprint.into(), address: address.to_owned(), area })
}

fn check_address(address: &str) -> Result<(), Error> {
    let is_name = |host: &str| {
        let plain = |c: u8| c.is_ascii_alphanumeric() || b"-._".contains(&c);
        (1..=HOST_BYTES).contains(&host.len()) && host.bytes().all(plain)
    };
    let is_ipv6 = |host: &str| host.strip_prefix('[')?.strip_suffix(']')?.parse::<Ipv6Addr>().ok();
    match address.rsplit_once(':') {
        Some((_, port)) if !port.parse::<u16>().is_ok_and(|port| port > 0) => {
            Err(invalid(format!("the port {port:?} is not a number from 1 to 65535")))
        }
        Some((host, _)) if is_name(host) || is_ipv6(host).is_some() => Ok(()),
        _ => Err(invalid(format!("the address {address:?} is not HOST:PORT"))),
    }
}

fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let shape = || invalid("a join URL looks like hushnet://FINGERPRINT@HOST:PORT/AREA");
        let rest = text.trim().strip_prefix("hushnet://").ok_or_else(shape)?;
        let (fingerprint, rest) =
            rest.split_once('@').map_or((None, rest), |(key, rest)| (Some(key), rest));
        let fingerprint = fingerprint.map(str::parse::<Fingerprint>).transpose();
        let fingerprint = fingerprint
            .map_err(|_| invalid("the URL's fingerprint is not 64 hexadecimal digits"))?;
        let (address, area) = rest.split_once('/').unwrap_or((rest, ""));
        let area =
            if area.is_empty() { AreaId::default() } else { area.parse().map_err(invalid)? };
        url_of(fingerprint, address, area)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.fingerprint.map_or_else(String::new, |key| format!("{key}@"));
        write!(f, "hushnet://{key}{}/{}", self.address, self.area)
    }
}

/// A URL's `HOST:PORT`, or several of them separated by commas.
pub fn addresses_of(url: &Url) -> &str {
    &url.address
}

/// The fingerprint that a URL pins, if it has one.
pub fn pinned_key_of(url: &Url) -> Option<Fingerprint> {
    url.fingerprint
}
