//! Leases as Kubernetes objects. `docs/kubernetes.md` shows what they hold.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{Error, ErrorKind};
use hushnet_proto::{Pod, ShardLease};
use hushnet_protocol::{LeaseRequest, LeaseResponse, PodLease};
use hushnet_store::{Leases, Pending};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions},
};
use tokio::time::timeout;

use crate::{
    Kubernetes,
    kubernetes::{PATIENCE, explain},
};

/// A renewal that takes longer is of no use any more.
const TIMEOUT: Duration = Duration::from_millis(1500);
const PREFIX: &str = "hushnet/";
const EVENT: &str = "hushnet/event";

/// The Leases of one event.
pub struct KubeLeases {
    api: Api<Lease>,
    event: String,
}

/// A Lease's annotations, by their names after the prefix.
#[derive(Default)]
struct Notes(BTreeMap<String, String>);

impl Notes {
    fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.insert(format!("{PREFIX}{name}"), value.to_string());
        self
    }

    fn with_pod(self, role: &str, pod: Option<&Pod>) -> Self {
        pod.into_iter().fold(self, |notes, Pod { id, address, internal }| {
            notes.with(role, format!("{id} {address} {internal}"))
        })
    }

    fn get<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.0.get(&format!("{PREFIX}{name}"))?.parse().ok()
    }

    fn pod(&self, role: &str) -> Option<Pod> {
        let words: Vec<_> = self.get::<String>(role)?.split(' ').map(str::to_owned).collect();
        let [id, address, internal] = words.try_into().ok()?;
        Some(Pod { id, address, internal })
    }
}

/// An update of a Lease that is gone would make it anew, unless it names the old one's UID.
fn version_of(lease: &Lease) -> String {
    let ObjectMeta { uid, resource_version, .. } = lease.metadata.clone();
    format!("{}/{}", uid.unwrap_or_default(), resource_version.unwrap_or_default())
}

fn preconditions(version: &str) -> Preconditions {
    let (uid, resource_version) =
        version.split_once('/').map(|(a, b)| (a.into(), b.into())).unzip();
    Preconditions { uid, resource_version }
}

fn read(all: Vec<Lease>) -> LeaseResponse {
    let (mut pods, mut shards) = (Vec::new(), Vec::new());
    for lease in all {
        let (version, name) = (version_of(&lease), lease.metadata.name.unwrap_or_default());
        let notes = Notes(lease.metadata.annotations.unwrap_or_default());
        let shard = |version| {
            Some(ShardLease {
                shard: notes.get("shard")?,
                shards: notes.get("shards")?,
                epoch: notes.get("epoch")?,
                serial: notes.get("serial")?,
                lost_at: notes.get("lost-at")?,
                host: notes.pod("host"),
                standby: notes.pod("standby"),
                version,
            })
        };
        match (notes.pod("pod"), shard(version.clone())) {
            (Some(pod), _) => {
                pods.push(PodLease { pod, draining: notes.get("draining") == Some(true), version })
            }
            (_, Some(shard)) => shards.push(shard),
            _ => {
                return LeaseResponse::Failed(format!(
                    "the Lease {name} cannot be read: delete it"
                ));
            }
        }
    }
    LeaseResponse::Listed(pods, shards)
}

impl KubeLeases {
    /// Checks that they can be listed. `event` begins their names.
    pub async fn open(kubernetes: &Kubernetes, event: &str) -> Result<Self, Error> {
        let leases =
            Self { api: Api::default_namespaced(kubernetes.0.clone()), event: event.to_owned() };
        match leases.ask_within(&LeaseRequest::List, PATIENCE).await {
            LeaseResponse::Failed(cause) => {
                Err(Error::new(ErrorKind::Unreachable, format!("cannot list Leases: {cause}")))
            }
            _ => Ok(leases),
        }
    }

    fn name_of(&self, pod: &Pod) -> String {
        format!("{}-{}", self.event, pod.id)
    }

    async fn write(
        &self,
        name: String,
        version: &str,
        holder: Option<&Pod>,
        notes: Notes,
    ) -> kube::Result<LeaseResponse> {
        let Preconditions { uid, resource_version } = preconditions(version);
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(EVENT.to_owned(), self.event.clone())].into()),
            annotations: Some(notes.0),
            uid,
            resource_version,
            ..ObjectMeta::default()
        };
        // The time makes each write a change, and so gives it a new version. Nobody reads it.
        let spec = LeaseSpec {
            holder_identity: holder.map(|pod| pod.id.clone()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        };
        let (lease, params) = (Lease { metadata, spec: Some(spec) }, PostParams::default());
        let written = match version {
            "" => self.api.create(&params, &lease).await,
            _ => self.api.replace(&name, &params, &lease).await,
        };
        written.map(|lease| LeaseResponse::Changed(version_of(&lease)))
    }

    async fn carry_out(&self, request: &LeaseRequest) -> kube::Result<LeaseResponse> {
        match request {
            LeaseRequest::List => {
                let own = ListParams::default().labels(&format!("{EVENT}={}", self.event));
                Ok(read(self.api.list(&own).await?.items))
            }
            LeaseRequest::Renew(PodLease { pod, draining, version }) => {
                let notes = Notes::default().with_pod("pod", Some(pod)).with("draining", draining);
                self.write(self.name_of(pod), version, Some(pod), notes).await
            }
            LeaseRequest::Remove(PodLease { version, .. }) if version.is_empty() => {
                Ok(LeaseResponse::Conflict)
            }
            LeaseRequest::Remove(PodLease { pod, version, .. }) => {
                let params = DeleteParams::default().preconditions(preconditions(version));
                self.api
                    .delete(&self.name_of(pod), &params)
                    .await
                    .map(|_| LeaseResponse::Changed(String::new()))
            }
            LeaseRequest::Write(lease) => {
                let notes = Notes::default()
                    .with("shard", lease.shard)
                    .with("shards", lease.shards)
                    .with("epoch", lease.epoch)
                    .with("serial", lease.serial)
                    .with("lost-at", lease.lost_at)
                    .with_pod("host", lease.host.as_ref())
                    .with_pod("standby", lease.standby.as_ref());
                let name = format!("{}-shard-{}", self.event, lease.shard);
                self.write(name, &lease.version, lease.host.as_ref(), notes).await
            }
        }
    }

    async fn ask_within(&self, request: &LeaseRequest, time: Duration) -> LeaseResponse {
        let is_change = !matches!(request, LeaseRequest::List);
        match timeout(time, self.carry_out(request)).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(kube::Error::Api(status))) if is_change && [404, 409].contains(&status.code) => {
                LeaseResponse::Conflict
            }
            Ok(Err(error)) => LeaseResponse::Failed(explain(&error)),
            Err(_) => LeaseResponse::Failed(format!("no answer for {:.1} s", time.as_secs_f64())),
        }
    }
}

impl Leases for KubeLeases {
    fn ask<'a>(&'a self, request: &'a LeaseRequest) -> Pending<'a, LeaseResponse> {
        Box::pin(self.ask_within(request, TIMEOUT))
    }
}
