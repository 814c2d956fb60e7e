//! Loads the page that a server gives to browsers.

use std::{env, net::SocketAddr, path::Path};

use hushnet_gateway::Page;

use crate::process::{Failure, Outcome};

/// Loads the page at `named`, or else the folder `page` beside the program, if there is one.
pub(crate) fn load_page(named: Option<&Path>) -> Outcome<Option<Page>> {
    let beside = env::current_exe().ok().map(|program| program.with_file_name("page"));
    let load = |path: &Path| {
        Page::load(path, hushnet_web::FILES).map_err(|cause| {
            Failure::usage(format!("cannot serve the page {}: {cause}", path.display()))
        })
    };
    named.or(beside.as_deref().filter(|folder| folder.is_dir())).map(load).transpose()
}

/// The URL at which this machine reaches a page that is served on `address`.
pub(crate) fn link_to(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip([127, 0, 0, 1].into());
    }
    format!("http://{address}/")
}
