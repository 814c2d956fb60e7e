//! Checks the manifests against a real API server.

use anyhow::{Context, Result, ensure};
use hushnet_cloud::{KubeLeases, Kubernetes};
use hushnet_proto::Pod;
use hushnet_protocol::{LeaseRequest, LeaseResponse, PodLease};
use hushnet_runtime::{runtime, wait};
use hushnet_store::LeaseStore;
use serde_json::{Value, json};

use super::{control_plane::ControlPlane, kubelet::items};

/// Fails unless a namespace with the Pod Security level `restricted` admits a Pod with this spec.
fn admit(plane: &ControlPlane, spec: &Value) -> Result<()> {
    let mut spec = spec.clone();
    spec["serviceAccountName"] = "any".into();
    spec["serviceAccount"].take();
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial", "namespace": "strict"}, "spec": spec});
    plane.submit("create --dry-run=server --validate=strict -n strict", &pod).map(drop)
}

/// Applies a folder, and returns its workloads' host ports. Fails if anything other than a host
/// port violates `restricted`.
fn check_folder(plane: &ControlPlane, folder: &str) -> Result<Vec<String>> {
    let mut exceptions = Vec::new();
    for mut object in plane.apply(folder).context(folder.to_owned())? {
        let name = format!("{folder} {}", object["metadata"]["name"].as_str().unwrap_or_default());
        let Some(spec) = object.pointer_mut("/spec/template/spec") else { continue };
        let verdict = admit(plane, spec);
        let ports = spec["containers"][0]
            .get_mut("ports")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        let ports: Vec<_> =
            ports.filter_map(|port| port.as_object_mut()?.remove("hostPort")).collect();
        ensure!(verdict.is_ok() == ports.is_empty(), "{name}: {verdict:?}");
        admit(plane, spec).context(name.clone())?;
        ensure!(
            spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"] == true,
            "{name} can write to its root"
        );
        exceptions.extend(ports.iter().map(|port| format!("{name} {port}")));
    }
    Ok(exceptions)
}

/// Applies every overlay, and checks its pods' security and RBAC rights. Returns the exceptions to
/// `restricted`.
pub fn check_manifests() -> Result<Vec<String>> {
    let plane = ControlPlane::start()?;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    plane.submit("create", &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict", "labels": labels}}))?;
    plane.kubectl("create serviceaccount any -n strict")?;
    let misspelt =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "trial"}, "dta": {}});
    ensure!(
        plane.submit("apply --server-side --validate=strict -n strict", &misspelt).is_err(),
        "validation is not strict"
    );
    let mut exceptions = Vec::new();
    for folder in
        ["overlays/local", "overlays/traced", "loadtest", "overlays/production", "overlays/large"]
    {
        exceptions.extend(check_folder(&plane, folder)?);
    }

    let denials = [
        ("area", "get lease hushnet-shard-0"),
        ("area", "delete --raw /apis/coordination.k8s.io/v1/namespaces/hushnet/leases"),
        ("area", "get leases -n kube-system"),
        ("area", "get secrets"),
        ("area", "get nodes"),
        ("relay", "get leases"),
        ("directory", "get node any"),
    ];
    for (account, call) in denials {
        let token = plane.kubectl(&format!("create token {account}"))?;
        let denial = plane.kubectl(&format!("{call} --token={}", token.trim())).err();
        ensure!(
            denial.as_ref().is_some_and(|error| error.to_string().contains("Forbidden")),
            "{account} may {call}: {denial:?}"
        );
    }
    let join = plane.json("get service join")?;
    ensure!(items(&join["spec"]["ports"]).all(|port| port["protocol"] == "UDP"), "{join}");
    let policy = plane.json("get networkpolicy servers")?["spec"].take();
    let rules = items(&policy["ingress"]).chain(items(&policy["egress"]));
    ensure!(rules.flat_map(|rule| items(&rule["ports"])).all(|it| it["port"].is_u64()), "{policy}");
    check_fence(&plane).map(|()| exceptions)
}

/// A host that was removed must not be able to renew its Lease as if nothing had happened.
fn check_fence(plane: &ControlPlane) -> Result<()> {
    plane.mount_account("area", &plane.path("account"))?;
    let _runtime = runtime().enter();
    let api =
        Kubernetes::new(&format!("https://{}:6443", plane.address(1)), &plane.path("account"))?;
    wait(async move {
        let leases = KubeLeases::open(&api, "trial").await?;
        let pod =
            Pod { id: "host-1".to_owned(), address: "a:1".to_owned(), internal: "b:1".to_owned() };
        let lease = |version: &str| PodLease {
            pod: pod.clone(),
            draining: false,
            version: version.to_owned(),
        };
        let change = async |request: LeaseRequest| match leases.request(&request).await {
            LeaseResponse::Changed(version) => Ok(Some(version)),
            LeaseResponse::Conflict => Ok(None),
            other => anyhow::bail!("{other:?}"),
        };
        let first = change(LeaseRequest::Renew(lease(""))).await?.context("it cannot be made")?;
        let second =
            change(LeaseRequest::Renew(lease(&first))).await?.context("it cannot be renewed")?;
        for stale in [
            LeaseRequest::Renew(lease("")),
            LeaseRequest::Renew(lease(&first)),
            LeaseRequest::Remove(lease(&first)),
        ] {
            ensure!(change(stale.clone()).await?.is_none(), "{stale:?} was carried out");
        }
        change(LeaseRequest::Remove(lease(&second))).await?.context("it cannot be removed")?;
        ensure!(
            change(LeaseRequest::Renew(lease(&second))).await?.is_none(),
            "a removed Lease was renewed"
        );
        Ok(())
    })
}
