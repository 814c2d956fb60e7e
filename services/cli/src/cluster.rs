//! Connects a server to Kubernetes and to shared storage.

use std::{env, net::IpAddr, sync::Arc};

use hushnet_area::Cluster;
use hushnet_cloud::{KubeLeases, Kubernetes, ObjectJournalStore, open_store};
use hushnet_runtime::{runtime, wait};

use crate::{
    args::{Area, Listen},
    process::{Failure, Outcome},
};

fn connect(url: &str, args: &Listen) -> Outcome<Kubernetes> {
    let _runtime = runtime().enter();
    Ok(Kubernetes::new(url, &args.service_account)?)
}

pub(crate) fn address_of_node(url: &str, node: &str, args: &Listen) -> Outcome<IpAddr> {
    let kubernetes = connect(url, args)?;
    let node = node.to_owned();
    Ok(wait(async move { kubernetes.address_of_node(&node).await })?)
}

pub(crate) fn join(url: &str, Area { listen, sharing, hosting, .. }: &Area) -> Outcome<Cluster> {
    let in_data = listen.data.as_ref().map(|data| data.join("storage").to_string_lossy().into());
    let place = sharing.storage.clone().or(in_data);
    let place = place.ok_or_else(|| Failure::usage("a host in a cluster needs --storage"))?;
    let archive =
        ObjectJournalStore::new(open_store(&place, |name| env::var(name).ok())?, hosting.retention);
    let kubernetes = connect(url, listen)?;
    let event = sharing.event.clone();
    let leases = wait(async move { KubeLeases::open(&kubernetes, &event).await })?;
    let (name, shards) = (sharing.pod.clone(), sharing.shards);
    Ok(Cluster { name, shards, leases: Arc::new(leases), archive: Arc::new(archive) })
}
