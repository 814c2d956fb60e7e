//! Calls the admin API with `grpcurl`, which learns the schema only through reflection.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::Result;
use serde_json::{Value, json};

use crate::binary::Process;

/// Calls a method on the server whose data folder is `data`.
pub fn call(data: &Path, method: &str, request: Value) -> Result<Value> {
    let address = fs::read_to_string(data.join("admin"))?;
    Process::tool("grpcurl", &format!("-plaintext -d {request} {address} {method}"))?.json()
}

/// Pages through all watchers. Returns the number of distinct identities, and the number of pages.
pub fn count_watchers(data: &Path, page_size: usize) -> Result<(usize, usize)> {
    let (mut identities, mut token, mut pages) = (BTreeSet::new(), json!(""), 0);
    while token.is_string() {
        let request =
            json!({ "role": "ROLE_WATCHER", "page_size": page_size, "page_token": token });
        let page = call(data, "hushnet.v1.Admin/ListParticipants", request)?;
        let watchers = page["participants"].as_array().into_iter().flatten();
        identities.extend(watchers.map(|watcher| watcher["identity"].to_string()));
        (token, pages) = (page["nextPageToken"].clone(), pages + 1);
    }
    Ok((identities.len(), pages))
}
