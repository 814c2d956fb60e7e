//! SeaweedFS as an S3 server on one loopback address.

use std::{collections::BTreeMap, fs, path::Path, process::Command, time::Duration};

use anyhow::{Result, ensure};
use hushnet_cloud::{ObjectJournalStore, open_store};
use hushnet_runtime::wait;
use hushnet_store::JournalStore;
use serde_json::json;

use super::until;
use crate::{
    binary::{Process, add_words},
    web,
};

/// The storage URL that the production overlay uses.
const PLACE: &str = "s3://hushnet/event";

pub(crate) struct S3 {
    pub process: Process,
    /// The `AWS_*` variables that point a client at this server.
    pub variables: BTreeMap<&'static str, String>,
    pub objects: ObjectJournalStore,
}

impl S3 {
    pub fn start(ip: &str, folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let credentials = json!({"accessKey": "test", "secretKey": "not-a-secret"});
        let identity = json!({"name": "test", "credentials": [credentials], "actions": ["Admin", "Read", "List", "Write"]});
        fs::write(folder.join("s3.json"), json!({ "identities": [identity] }).to_string())?;
        let arguments = format!(
            "server -dir=. -ip={ip} -ip.bind={ip} -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=32 \
             -filer.localSocket=filer.sock -s3 -s3.config=s3.json -s3.localSocket=s3.sock -s3.port.iceberg=0"
        );
        let (mut command, log) = (Command::new("weed"), fs::File::create(folder.join("log"))?);
        add_words(command.current_dir(folder).stdout(log.try_clone()?).stderr(log), &arguments);
        let process = Process::of(&mut command)?;
        let variables = BTreeMap::from([
            ("AWS_ACCESS_KEY_ID", "test".to_owned()),
            ("AWS_SECRET_ACCESS_KEY", "not-a-secret".to_owned()),
            ("AWS_ENDPOINT_URL", format!("http://{ip}:8333")),
        ]);
        let objects = ObjectJournalStore::new(
            open_store(PLACE, |name| variables.get(name).cloned())?,
            Duration::MAX,
        );
        until("S3", || {
            // In SeaweedFS, a bucket is created as a folder on the filer.
            let made =
                web::client()?.post(format!("http://{ip}:8888/buckets/hushnet/")).send()?.status();
            ensure!(made.is_success() || made == 409, "the bucket is not made: {made}");
            // SeaweedFS answers listings at once, but holds the first write for up to 20 s.
            let file = format!("http://{ip}:8888/buckets/hushnet/ready");
            let written = web::client()?.put(file).body("ready").send()?.status();
            ensure!(written.is_success(), "the first write has failed: {written}");
            let objects = objects.clone();
            Ok(wait(async move { objects.count().await })?)
        })?;
        Ok(Self { process, variables, objects })
    }
}
