//! Runs a pod template as a local process, with its own arguments, environment and token.
//!
//! A cluster would isolate pods from each other. Here, names are replaced instead: the wildcard
//! address becomes the pod's loopback address, a mount path becomes a folder, and a service's name
//! becomes an address.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use crate::binary::{Process, add_words, binary};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A pod that is ready to be started, any number of times.
pub(crate) struct Pod {
    pub ip: String,
    pub process: Option<Process>,
    pub program: PathBuf,
    /// Arguments and variables beyond the template's, as for [`add_words`].
    pub extra_arguments: String,
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
    folder: PathBuf,
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Creates pods from the workloads, ConfigMaps, Secrets and ServiceAccounts in the API server.
pub(super) struct Kubelet<'a> {
    pub plane: &'a ControlPlane,
    objects: Value,
    /// The names that the cluster's DNS would resolve, each with its address.
    names: Vec<(String, String)>,
}

impl<'a> Kubelet<'a> {
    pub fn new(plane: &'a ControlPlane, mut names: Vec<(String, String)>) -> Result<Self> {
        names.push(("kubernetes.default.svc".to_owned(), format!("{}:6443", plane.address(1))));
        let objects =
            plane.json("get deployments,statefulsets,jobs,configmaps,secrets,serviceaccounts")?;
        Ok(Self { plane, objects, names })
    }

    fn find(&self, kinds: &[&str], name: &str) -> Result<&Value> {
        let fits = |o: &&Value| kinds.contains(&text(&o["kind"])) && o["metadata"]["name"] == name;
        items(&self.objects["items"])
            .find(fits)
            .with_context(|| format!("there is no {} {name}", kinds[0]))
    }

    fn data(&self, kind: &str, name: &Value) -> Result<BTreeMap<String, Vec<u8>>> {
        let entries = self.find(&[kind], text(name))?["data"].as_object().into_iter().flatten();
        let bytes = |value| {
            if kind == "Secret" {
                BASE64_STANDARD.decode(text(value))
            } else {
                Ok(text(value).into())
            }
        };
        entries.map(|(key, value)| Ok((key.clone(), bytes(value)?))).collect()
    }

    fn variables(
        &self,
        container: &Value,
        name: &str,
        ip: &str,
    ) -> Result<BTreeMap<String, String>> {
        let mut all = BTreeMap::new();
        for source in items(&container["envFrom"]) {
            let data = match source.get("secretRef") {
                Some(secret) if secret["optional"] == true => {
                    self.data("Secret", &secret["name"]).unwrap_or_default()
                }
                Some(secret) => self.data("Secret", &secret["name"])?,
                None => self.data("ConfigMap", &source["configMapRef"]["name"])?,
            };
            all.extend(
                data.into_iter().map(|(key, value)| (key, String::from_utf8_lossy(&value).into())),
            );
        }
        for variable in items(&container["env"]) {
            let from = &variable["valueFrom"];
            let value = match (text(&from["fieldRef"]["fieldPath"]), from.get("secretKeyRef")) {
                ("status.podIP", _) => ip.to_owned(),
                ("metadata.name" | "spec.nodeName", _) => name.to_owned(),
                ("", Some(secret)) => {
                    let value = self.data("Secret", &secret["name"])?.remove(text(&secret["key"]));
                    String::from_utf8(value.with_context(|| format!("{secret} is missing"))?)?
                }
                ("", None) => expand(text(&variable["value"]), &all),
                (other, _) => bail!("the field {other} is not known here"),
            };
            all.insert(text(&variable["name"]).to_owned(), value);
        }
        Ok(all)
    }

    fn mount(&self, volume: &Value, pod: &str) -> Result<PathBuf> {
        let claim =
            volume.get("persistentVolumeClaim").map(|claim| text(&claim["claimName"]).to_owned());
        let folder =
            self.plane.path(&claim.unwrap_or_else(|| format!("{pod}/{}", text(&volume["name"]))));
        fs::create_dir_all(&folder)?;
        if let Some(secret) = volume.get("secret") {
            let listed = |key: &str| {
                secret.get("items").is_none_or(|all| items(all).any(|item| item["key"] == key))
            };
            for (key, bytes) in
                self.data("Secret", &secret["secretName"])?.iter().filter(|(key, _)| listed(key))
            {
                fs::write(folder.join(key), bytes)?;
            }
        }
        Ok(folder)
    }

    /// Creates a pod of a workload, and a Node object that has the pod's name and address.
    pub fn schedule(&self, workload: &str, name: &str, ip: String) -> Result<Pod> {
        let spec = &self.find(&["Deployment", "StatefulSet", "Job"], workload)?["spec"]["template"]
            ["spec"];
        let (container, folder) = (&spec["containers"][0], self.plane.path(name));
        let status = json!({"addresses": [{"type": "InternalIP", "address": self.plane.address(254)}, {"type": "ExternalIP", "address": ip}]});
        self.plane.submit("create", &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}))?;

        let mut renames = self.names.clone();
        renames.push(("0.0.0.0:".to_owned(), format!("{ip}:")));
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]);
            let place = self.mount(volume.context("a mount has no volume")?, name)?;
            renames.push((text(&mount["mountPath"]).to_owned(), place.display().to_string()));
        }
        let mut variables = self.variables(container, name, &ip)?;
        let account = text(&spec["serviceAccountName"]);
        if self.find(&["ServiceAccount"], account)?["automountServiceAccountToken"] != false {
            self.plane.mount_account(account, &folder.join("account"))?;
        }
        variables.insert("HUSHNET_SERVICE_ACCOUNT".to_owned(), ACCOUNT.to_owned());
        renames.push((ACCOUNT.to_owned(), folder.join("account").display().to_string()));

        let rename = |word: &str| {
            renames.iter().fold(word.to_owned(), |word, (from, to)| word.replace(from, to))
        };
        let arguments =
            items(&container["args"]).map(|word| rename(&expand(text(word), &variables))).collect();
        variables.values_mut().for_each(|value| *value = rename(value));
        let (program, extra_arguments) = (binary()?.into(), String::new());
        Ok(Pod { ip, process: None, program, extra_arguments, arguments, variables, folder })
    }
}

fn expand(word: &str, variables: &BTreeMap<String, String>) -> String {
    variables
        .iter()
        .fold(word.to_owned(), |word, (name, value)| word.replace(&format!("$({name})"), value))
}

impl Pod {
    pub fn start(&mut self) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.folder.join("log"))?;
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .env_clear()
            .envs(&self.variables)
            .stdout(Stdio::piped())
            .stderr(log);
        add_words(&mut command, &self.extra_arguments);
        self.process = Some(Process::of(&mut command)?);
        Ok(())
    }

    /// The last lines of the pod's log.
    pub fn log(&self) -> String {
        let log = fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(12)..].join("\n")
    }
}
