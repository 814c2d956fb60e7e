//! Leases as Kubernetes objects. `docs/kubernetes.md` shows what they hold.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{Error, ErrorKind};
use hushnet_proto::{Pod, ShardLease};
use hushnet_protocol::{LeaseRequest, LeaseResponse, PodLease};
use hushnet_store::{LeaseStore, Pending};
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
    kubernetes::{STARTUP_TIMEOUT, explain},
};

/// The timeout of one request. A renewal that takes longer would come too late to help.
const TIMEOUT: Duration = Duration::from_millis(1500);
const PREFIX: &str = "hushnet/";
const EVENT_LABEL: &str = "hushnet/event";

/// The Leases of one event.
pub struct KubeLeases {
    api: Api<Lease>,
    event: String,
}

/// A Lease's annotations, by their names after the prefix.
#[derive(Default)]
struct Annotations(BTreeMap<String, String>);

impl Annotations {
    fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.insert(format!("{PREFIX}{name}"), value.to_string());
        self
    }

    fn with_pod(self, role: &str, pod: Option<&Pod>) -> Self {
        match pod {
            Some(Pod { id, address, internal }) => {
                self.with(role, format!("{id} {address} {internal}"))
            }
            None => self,
        }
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

/// A Lease's version, as `UID/RESOURCE_VERSION`. It includes the UID because an update without one
/// would recreate a Lease that has been deleted.
fn version_of(lease: &Lease) -> String {
    let ObjectMeta { uid, resource_version, .. } = lease.metadata.clone();
    format!("{}/{}", uid.unwrap_or_default(), resource_version.unwrap_or_default())
}

fn preconditions(version: &str) -> Preconditions {
    let (uid, resource_version) =
        version.split_once('/').map(|(a, b)| (a.into(), b.into())).unzip();
    Preconditions { uid, resource_version }
}

fn parse_list(all: Vec<Lease>) -> LeaseResponse {
    let (mut pods, mut shards) = (Vec::new(), Vec::new());
    for lease in all {
        let version = version_of(&lease);
        let name = lease.metadata.name.unwrap_or_default();
        let annotations = Annotations(lease.metadata.annotations.unwrap_or_default());
        let shard = |version| {
            Some(ShardLease {
                shard: annotations.get("shard")?,
                shards: annotations.get("shards")?,
                epoch: annotations.get("epoch")?,
                serial: annotations.get("serial")?,
                lost_at: annotations.get("lost-at")?,
                host: annotations.pod("host"),
                standby: annotations.pod("standby"),
                version,
            })
        };
        match (annotations.pod("pod"), shard(version.clone())) {
            (Some(pod), _) => pods.push(PodLease {
                pod,
                draining: annotations.get("draining") == Some(true),
                version,
            }),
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
    /// Opens an event's Leases, and checks that they can be listed. `event` is the prefix of their
    /// names.
    pub async fn open(kubernetes: &Kubernetes, event: &str) -> Result<Self, Error> {
        let leases =
            Self { api: Api::default_namespaced(kubernetes.0.clone()), event: event.to_owned() };
        match leases.execute_with_timeout(&LeaseRequest::List, STARTUP_TIMEOUT).await {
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
        annotations: Annotations,
    ) -> kube::Result<LeaseResponse> {
        let Preconditions { uid, resource_version } = preconditions(version);
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(EVENT_LABEL.to_owned(), self.event.clone())].into()),
            annotations: Some(annotations.0),
            uid,
            resource_version,
            ..ObjectMeta::default()
        };
        // Nobody reads `renew_time`. It makes every write a change, so that the Lease gets a new
        // version.
        let spec = LeaseSpec {
            holder_identity: holder.map(|pod| pod.id.clone()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        };
        let lease = Lease { metadata, spec: Some(spec) };
        let params = PostParams::default();
        let written = match version {
            "" => self.api.create(&params, &lease).await,
            _ => self.api.replace(&name, &params, &lease).await,
        };
        written.map(|lease| LeaseResponse::Changed(version_of(&lease)))
    }

    async fn execute(&self, request: &LeaseRequest) -> kube::Result<LeaseResponse> {
        match request {
            LeaseRequest::List => {
                let own = ListParams::default().labels(&format!("{EVENT_LABEL}={}", self.event));
                Ok(parse_list(self.api.list(&own).await?.items))
            }
            LeaseRequest::Renew(PodLease { pod, draining, version }) => {
                let annotations =
                    Annotations::default().with_pod("pod", Some(pod)).with("draining", draining);
                self.write(self.name_of(pod), version, Some(pod), annotations).await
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
                let annotations = Annotations::default()
                    .with("shard", lease.shard)
                    .with("shards", lease.shards)
                    .with("epoch", lease.epoch)
                    .with("serial", lease.serial)
                    .with("lost-at", lease.lost_at)
                    .with_pod("host", lease.host.as_ref())
                    .with_pod("standby", lease.standby.as_ref());
                let name = format!("{}-shard-{}", self.event, lease.shard);
                self.write(name, &lease.version, lease.host.as_ref(), annotations).await
            }
        }
    }

    async fn execute_with_timeout(&self, request: &LeaseRequest, time: Duration) -> LeaseResponse {
        let is_change = !matches!(request, LeaseRequest::List);
        match timeout(time, self.execute(request)).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(kube::Error::Api(status))) if is_change && [404, 409].contains(&status.code) => {
                LeaseResponse::Conflict
            }
            Ok(Err(error)) => LeaseResponse::Failed(explain(&error)),
            Err(_) => LeaseResponse::Failed(format!("no answer for {:.1} s", time.as_secs_f64())),
        }
    }
}

impl LeaseStore for KubeLeases {
    fn request<'a>(&'a self, request: &'a LeaseRequest) -> Pending<'a, LeaseResponse> {
        Box::pin(self.execute_with_timeout(request, TIMEOUT))
    }
}
