//! Runs etcd and an API server on their own block of loopback addresses.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use hushnet_transport::random_number;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{repository, run, until};
use crate::binary::{Process, add_words};

pub(crate) struct ControlPlane {
    /// The API server. It comes first so that it is dropped before etcd.
    api: Option<Process>,
    _etcd: Process,
    /// The first three octets of the addresses in the block.
    block: String,
    folder: TempDir,
}

fn daemon(program: &str, arguments: &str, folder: &Path) -> Result<Process> {
    let (mut command, log) =
        (Command::new(program), File::create(folder.join(format!("{program}.log")))?);
    add_words(command.current_dir(folder).stdout(log.try_clone()?).stderr(log), arguments);
    Process::of(&mut command)
}

impl ControlPlane {
    pub fn start() -> Result<Self> {
        let (folder, random) = (tempfile::tempdir()?, random_number());
        let block = format!("127.{}.{}", 64 + random % 128, (random >> 8) % 256);
        let token = format!("{:016x}", random_number());
        fs::write(folder.path().join("tokens.csv"), format!("{token},admin,1,system:masters\n"))?;
        let key = rcgen::KeyPair::generate()?;
        fs::write(folder.path().join("sa.key"), key.serialize_pem())?;
        fs::write(folder.path().join("sa.pub"), key.public_key_pem())?;
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": format!("https://{block}.1:6443"), "certificate-authority": "certs/apiserver.crt"}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "hushnet"}}],
        });
        fs::write(folder.path().join("kubeconfig"), config.to_string())?;
        let (clients, peers) = (format!("http://{block}.1:2379"), format!("http://{block}.1:2380"));
        let arguments = format!(
            "--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers} \
             --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        );
        let mut plane =
            Self { api: None, _etcd: daemon("etcd", &arguments, folder.path())?, block, folder };
        plane.start_api().map(|()| plane)
    }

    pub fn start_api(&mut self) -> Result<()> {
        let ip = self.address(1);
        let arguments = format!(
            "--etcd-servers=http://{ip}:2379 --bind-address={ip} --advertise-address={ip} --secure-port=6443 \
             --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-issuer=https://{ip}:6443 --service-account-key-file=sa.pub \
             --service-account-signing-key-file=sa.key --service-cluster-ip-range=10.96.0.0/24"
        );
        self.api = Some(daemon("kube-apiserver", &arguments, self.folder.path())?);
        until("the API server", || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            self.kubectl("get --raw /readyz").map(drop)
        })
    }

    pub fn kill_api(&mut self) {
        self.api = None;
    }

    /// An address in the block. Number 1 is the control plane's own.
    pub fn address(&self, number: u8) -> String {
        format!("{}.{number}", self.block)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        let mut command = Command::new("kubectl");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command
            .current_dir(self.folder.path())
            .args(["--kubeconfig=kubeconfig", "--cache-dir=cache"]);
        run(command.args(arguments.split_whitespace()))
    }

    pub fn json(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("{arguments} -o json"))?)?)
    }

    /// Runs a command like `create` on an object.
    pub fn submit(&self, arguments: &str, object: &Value) -> Result<String> {
        fs::write(self.path("object.json"), object.to_string())?;
        self.kubectl(&format!("{arguments} -f object.json"))
    }

    /// Applies a folder under `k8s/`. Returns its objects as the server has them.
    pub fn apply(&self, folder: &str) -> Result<Vec<Value>> {
        let folder = repository().join("k8s").join(folder);
        let mut applied =
            self.json(&format!("apply --server-side --validate=strict -k {}", folder.display()))?;
        Ok(serde_json::from_value(applied["items"].take())?)
    }

    /// Fills a folder with the files that a pod finds at its ServiceAccount's mount path.
    pub fn mount_account(&self, account: &str, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("token"), self.kubectl(&format!("create token {account}"))?.trim())?;
        fs::copy(self.path("certs/apiserver.crt"), folder.join("ca.crt"))?;
        Ok(fs::write(folder.join("namespace"), "hushnet")?)
    }
}
