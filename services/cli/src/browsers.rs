//! Loads the page that a server gives to browsers.

use std::{env, fs, net::SocketAddr, path::Path};

use hushnet_gateway::Page;

use crate::{
    files,
    process::{Failure, Outcome},
};

/// Loads the page at `named`, or else the folder `page` beside the program, if there is one.
pub(crate) fn load_page(named: Option<&Path>) -> Outcome<Option<Page>> {
    let beside = env::current_exe().ok().map(|program| program.with_file_name("page"));
    let load = |path: &Path| {
        Page::load(path, hushnet_web::FILES).map_err(|cause| {
            Failure::usage(format!("cannot use the page {}: {cause}", path.display()))
        })
    };
    named.or(beside.as_deref().filter(|folder| folder.is_dir())).map(load).transpose()
}

/// Writes all files of a page into a new or empty folder.
pub(crate) fn write_page(named: Option<&Path>, folder: &Path) -> Outcome {
    let page = load_page(named)?
        .ok_or_else(|| Failure::usage("there is no page beside the program: give --page"))?;
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(files::failure("write", folder, "it is not empty"));
    }
    for (name, bytes) in page.files() {
        let path = folder.join(name);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, bytes));
        written.map_err(|cause| files::failure("write", &path, cause))?;
    }
    Ok(())
}

/// The URL at which this machine reaches a page that is served on `address`.
pub(crate) fn link_to(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip([127, 0, 0, 1].into());
    }
    format!("http://{address}/")
}
