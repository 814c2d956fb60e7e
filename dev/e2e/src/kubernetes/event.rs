//! Deploys an overlay, following the steps in `docs/kubernetes.md`.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use hushnet_base::AreaId;
use hushnet_cloud::{KubeLeases, Kubernetes, ObjectJournalStore, open_store};
use hushnet_host::directory::shard_of;
use hushnet_proto::ShardLease;
use hushnet_protocol::{AreaJournal, LeaseRequest, LeaseResponse};
use hushnet_runtime::{runtime, wait};
use hushnet_store::LeaseStore;
use serde_json::Value;

use super::{
    control_plane::ControlPlane,
    kubelet::{Kubelet, Pod},
    s3::S3,
    until,
};
use crate::{binary::Process, web};

const SHARDS: u32 = 16;
pub(crate) const TOKEN: &str = "the-admin-token-of-a-test";
/// Each workload's name, its number of pods, and the last octet of its first pod's address.
const WORKLOADS: [(&str, u8, u8); 3] = [("directory", 2, 10), ("area", 3, 20), ("relay", 2, 30)];

/// How a deployment differs from its overlay. Arguments are as for [`add_words`](crate::binary::add_words).
#[derive(Default)]
pub(crate) struct Deployment {
    /// Stands for the image. The default is `hushnet`.
    pub program: Option<PathBuf>,
    /// Further arguments of every pod.
    pub arguments: String,
    /// Further arguments of the area hosts.
    pub host_arguments: String,
    /// Further arguments of the relays.
    pub relay_arguments: String,
    /// The key set for tickets. The default is a new one.
    pub ticket_keys: Option<PathBuf>,
}

pub(crate) struct Event {
    /// The pods by name. They come first so that they are dropped before the services that they
    /// use.
    pub pods: BTreeMap<String, Pod>,
    pub s3: Option<S3>,
    pub url: String,
    leases: Arc<KubeLeases>,
    pub plane: ControlPlane,
}

impl Event {
    /// Deploys an overlay, and starts all of its pods except those in `idle`.
    pub fn deploy(overlay: &str, idle: &[&str]) -> Result<Self> {
        Self::deploy_with(overlay, idle, &Deployment::default())
    }

    pub fn deploy_with(overlay: &str, idle: &[&str], deployment: &Deployment) -> Result<Self> {
        let plane = ControlPlane::start()?;
        let file = |name| plane.path(name).display().to_string();
        let fingerprint = Process::start(&format!("key {}", file("key")))?.text()?;
        Process::start(&format!(
            "ticket keygen --key {} --keys {}",
            file("ticket-key"),
            file("ticket-keys")
        ))?
        .text()?;
        if let Some(keys) = &deployment.ticket_keys {
            fs::copy(keys, plane.path("ticket-keys"))?;
        }
        plane.apply(&format!("overlays/{overlay}"))?;
        plane.kubectl(&format!("create secret generic hushnet --from-file=key --from-file=ticket-keys --from-literal=admin-token={TOKEN}"))?;
        let s3 = (overlay != "local")
            .then(|| S3::start(&plane.address(2), &plane.path("s3")))
            .transpose()?;
        if let Some(s3) = &s3 {
            let literals =
                s3.variables.iter().map(|(name, value)| format!(" --from-literal={name}={value}"));
            plane.kubectl(&format!("create secret generic s3{}", literals.collect::<String>()))?;
        }

        let names =
            (0..2).map(|n| (format!("directory-{n}.directory"), plane.address(10 + n))).collect();
        let (kubelet, mut pods) = (Kubelet::new(&plane, names)?, BTreeMap::new());
        for (workload, count, first) in WORKLOADS {
            for number in 0..count {
                let name = format!("{workload}-{number}");
                let mut pod = kubelet.schedule(workload, &name, plane.address(first + number))?;
                let own = match workload {
                    "area" => &deployment.host_arguments,
                    "relay" => &deployment.relay_arguments,
                    _ => "",
                };
                pod.extra_arguments = format!("{} {own}", deployment.arguments);
                pod.program = deployment.program.clone().unwrap_or(pod.program);
                pods.insert(name, pod);
            }
        }
        let api = {
            let _runtime = runtime().enter();
            Kubernetes::new(
                &format!("https://{}:6443", plane.address(1)),
                &plane.path("area-0/account"),
            )?
        };
        let leases = Arc::new(wait(async move { KubeLeases::open(&api, "hushnet").await })?);
        // Two addresses stand in for the load balancer.
        let url = format!(
            "hushnet://{}@{}:4870,{}:4870/main",
            fingerprint.trim(),
            plane.address(10),
            plane.address(11)
        );
        let mut event = Self { pods, s3, url, leases, plane };
        let (areas, others): (Vec<_>, _) =
            event.pods.keys().cloned().partition(|name| name.starts_with("area"));
        for name in others.iter().chain(&areas).filter(|name| !idle.contains(&name.as_str())) {
            event.start(name)?;
        }
        event.settle().map(|_| event)
    }

    pub fn pod(&mut self, name: &str) -> Result<&mut Pod> {
        self.pods.get_mut(name).with_context(|| format!("there is no pod {name}"))
    }

    /// Starts a pod, and waits for its readiness probe.
    pub fn start(&mut self, name: &str) -> Result<()> {
        let pod = self.pod(name)?;
        pod.start()?;
        until(&format!("{name} to be ready"), || {
            if pod.process.as_mut().is_some_and(|process| matches!(process.outcome(), Ok(Some(_))))
            {
                // A pod may exit because the API server was slow. Restart it, as a kubelet would.
                pod.start()?;
                std::thread::sleep(Duration::from_secs(1));
            }
            let (status, cause) =
                web::get(&format!("{}:9090", pod.ip), "/readyz").with_context(|| pod.log())?;
            ensure!(status == 200, "{cause}{}", pod.log());
            Ok(())
        })
    }

    pub fn signal(&mut self, name: &str, signal: &str) -> Result<()> {
        self.pod(name)?.process.as_ref().context("it is not running")?.signal(signal)
    }

    pub fn kill(&mut self, name: &str) -> Result<()> {
        self.pod(name).map(|pod| pod.process = None)
    }

    /// Waits for a pod to have drained, and to exit cleanly.
    pub fn await_exit(&mut self, name: &str) -> Result<()> {
        let pod = self.pod(name)?;
        let mut process = pod.process.take().context("it is not running")?;
        let clean = until(&format!("{name} to exit"), || {
            process.outcome()?.context("it is still running")
        })?;
        ensure!(clean && !pod.log().contains("run out of time"), "{name}: {}", pod.log());
        Ok(())
    }

    pub fn shards(&self) -> Result<Vec<ShardLease>> {
        let leases = self.leases.clone();
        match wait(async move { leases.request(&LeaseRequest::List).await }) {
            LeaseResponse::Listed(pods, shards) => {
                let running = self
                    .pods
                    .iter()
                    .filter(|(name, pod)| name.starts_with("area") && pod.process.is_some());
                ensure!(pods.len() == running.count(), "the hosts are {pods:?}");
                let is_here =
                    |named: &Option<_>| pods.iter().any(|lease| Some(&lease.pod) == named.as_ref());
                ensure!(
                    shards.iter().all(|l| is_here(&l.host) && is_here(&l.standby)),
                    "the shards are {shards:?}"
                );
                Ok(shards)
            }
            other => bail!("{other:?}"),
        }
    }

    /// Waits until the shards are spread evenly and each has a standby. Returns the pod names of
    /// the default area's host and standby.
    pub fn settle(&self) -> Result<[String; 2]> {
        let name_of = |pod: &Option<hushnet_proto::Pod>| {
            pod.as_ref().and_then(|p| p.id.rsplit_once('-')).map(|p| p.0.to_owned())
        };
        let mut before = Vec::new();
        until("the shards to settle", || {
            std::thread::sleep(Duration::from_millis(500));
            let (shards, mut counts) = (self.shards()?, BTreeMap::<_, u32>::new());
            shards.iter().for_each(|lease| *counts.entry(name_of(&lease.host)).or_default() += 1);
            let hosts = self
                .pods
                .iter()
                .filter(|(name, pod)| name.starts_with("area") && pod.process.is_some())
                .count() as u32;
            ensure!(
                shards.len() == SHARDS as usize
                    && counts.values().all(|&n| n <= SHARDS.div_ceil(hosts) && n >= SHARDS / hosts),
                "{counts:?}"
            );
            ensure!(
                std::mem::replace(&mut before, shards.clone()) == shards,
                "the Leases are changing"
            );
            let own =
                shards.iter().find(|lease| lease.shard == shard_of(&AreaId::default(), SHARDS));
            own.and_then(|lease| Some([name_of(&lease.host)?, name_of(&lease.standby)?]))
                .context("it has no Lease")
        })
    }

    /// The name of the pod that hosts an area.
    pub fn host_of(&self, area: &str) -> Result<String> {
        let shard = shard_of(&area.parse()?, SHARDS);
        let host =
            self.shards()?.into_iter().find(|lease| lease.shard == shard).and_then(|it| it.host);
        Ok(host
            .as_ref()
            .and_then(|pod| pod.id.rsplit_once('-'))
            .context("it has no host")?
            .0
            .to_owned())
    }

    /// Calls the admin API of the first directory that is running.
    pub fn admin(&self, call: &str) -> Result<Value> {
        let running = self
            .pods
            .iter()
            .find(|(name, pod)| name.starts_with("directory") && pod.process.is_some());
        let ip = &running.context("no directory runs")?.1.ip;
        let server = format!("--at {ip}:4871 --fingerprint {} --token {TOKEN}", self.url);
        Process::start(&format!("admin {server} --json {call}"))?.json()
    }

    /// Issues a ticket with all rights, or returns `None` if the overlay uses no tickets.
    pub fn ticket(&self, subject: &str) -> Result<Option<String>> {
        let call = format!(
            "ticket issue {subject} --can watch,vote,play --key {}",
            self.plane.path("ticket-key").display()
        );
        self.s3.as_ref().map(|_| Ok(Process::start(&call)?.text()?.trim().to_owned())).transpose()
    }

    /// Starts a load test with `watchers` watchers, which runs until it gets SIGINT.
    pub fn audience(&self, watchers: usize, arguments: &str) -> Result<Process> {
        let key = self
            .s3
            .as_ref()
            .map(|_| format!("--signing-key {}", self.plane.path("ticket-key").display()));
        Process::load(
            &self.url,
            &format!(
                "--players 0 --watchers {watchers} --seconds 3600 {arguments} {}",
                key.unwrap_or_default()
            ),
        )
    }

    /// Runs the load-test Job's pods, at a small size, and returns their reports.
    pub fn run_job(&self) -> Result<Vec<Value>> {
        let applied = self.plane.apply("loadtest")?;
        let settings = applied
            .iter()
            .find(|object| object["kind"] == "ConfigMap")
            .context("the Job has no settings")?;
        fs::write(
            self.plane.path("small.json"),
            r#"{"data": {"WATCHERS": "5", "PLAYERS": "1", "RAMP": "1s", "SECONDS": "2"}}"#,
        )?;
        let name = settings["metadata"]["name"].as_str().unwrap_or_default();
        self.plane.kubectl(&format!("patch configmap {name} --patch-file small.json"))?;
        self.plane
            .kubectl(&format!("create secret generic loadtest --from-literal=url={}", self.url))?;
        let kubelet = Kubelet::new(&self.plane, Vec::new())?;
        let start = |number: u8| {
            let mut pod = kubelet.schedule(
                "loadtest",
                &format!("loadtest-{number}"),
                self.plane.address(40 + number),
            )?;
            pod.start().map(|()| pod)
        };
        let report = |mut pod: Pod| {
            pod.process.take().context("it was not started")?.json().with_context(|| pod.log())
        };
        (0..2).map(start).collect::<Result<Vec<_>>>()?.into_iter().map(report).collect()
    }

    /// The default area's journals in storage.
    pub fn journals(&self) -> Result<Vec<AreaJournal>> {
        let objects = match &self.s3 {
            Some(s3) => s3.objects.clone(),
            None => ObjectJournalStore::new(
                open_store(&self.plane.path("storage").to_string_lossy(), |_| None)?,
                Duration::MAX,
            ),
        };
        Ok(wait(async move { objects.read_area(&AreaId::default()).await })?)
    }
}
