//! Parsers for the paths, addresses and setups that people type.

use std::{
    env,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    time::Duration,
};

use clap::builder::{PathBufValueParser, TypedValueParser};
use hushnet_sim::Setup;

use crate::files;

/// The parser of every flag that names a file or a folder.
pub(super) fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| expand_home(&path))
}

/// Parses a setup: JSON, or `@FILE`.
pub(super) fn setup(text: &str) -> Result<Setup, String> {
    let Some(name) = text.strip_prefix('@') else {
        let is_file = Path::new(text).is_file();
        let hint = if is_file { ". To read a file, write @ before its name" } else { "" };
        return text.parse().map_err(|cause| format!("{cause}{hint}"));
    };
    let json = files::text_up_to(&expand_home(Path::new(name))?, hushnet_base::limits::SETUP_BYTES)
        .map_err(|cause| cause.to_string())?;
    json.parse().map_err(|cause: hushnet_base::Error| cause.to_string())
}

/// Replaces a leading `~` with the home folder. The shell does not do that for a settings file, a
/// variable or `--flag=~/file`. Other shell syntax is refused, because it would otherwise become a
/// folder's name.
pub(crate) fn expand_home(path: &Path) -> Result<PathBuf, String> {
    if let Ok(rest) = path.strip_prefix("~") {
        let home = env::home_dir().ok_or("there is no home folder for ~: write the full path")?;
        return Ok(home.join(rest));
    }
    let first = path.iter().next().unwrap_or_default().to_string_lossy();
    if first.starts_with(['~', '$']) || (first.starts_with('%') && first.ends_with('%')) {
        return Err(format!(
            "{first} is not expanded: start with ~/ or write the full path, or ./{first} if that is its name"
        ));
    }
    Ok(path.to_owned())
}

/// Parses an address to listen on. A host name resolves to its first address, preferring IPv4.
pub(super) fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let has_host_and_port = text.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    });
    if !has_host_and_port {
        return Err(
            "write HOST:PORT with a port up to 65535, like localhost:4870, or 0.0.0.0:4870 for all interfaces"
                .to_owned(),
        );
    }
    let addresses =
        text.to_socket_addrs().map_err(|cause| format!("cannot resolve {text}: {cause}"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| format!("{text} has no address"))
}

/// The longest run that can be asked for, in seconds: a week.
pub(super) const LONGEST: u64 = 7 * 86_400;

pub(super) fn time(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "write a time like 500ms, 10s or 2m")
}

pub(super) fn base_url(text: &str) -> Result<hushnet_http::WebUrl, String> {
    hushnet_http::WebUrl::parse_base(text).map_err(|cause| cause.0)
}

/// Parses a percentage into a fraction from 0 to 1.
pub(super) fn share(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').or((text == "0").then_some(text));
    let percent = number.and_then(|number| number.parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
    percent.map(|percent| percent / 100.0).ok_or("write a share from 0% to 100%, like 5%")
}
