//! A client of the Kubernetes API, with a ServiceAccount's token.

use std::{fs, net::IpAddr, path::Path, time::Duration};

use hushnet_base::{Error, ErrorKind};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Config};
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// The timeout of the requests that are made while the server starts.
pub(crate) const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

/// A client for the API server, whose default namespace is this pod's.
#[derive(Clone)]
pub struct Kubernetes(pub(crate) Client);

/// Formats an error with its chain of causes, leaving out those that the text already contains.
pub(crate) fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    if let Some(kube::Error::Api(status)) = error.downcast_ref() {
        return status.message.clone();
    }
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.map(ToString::to_string).fold(error.to_string(), |all, cause| {
        if all.contains(&cause) { all } else { format!("{all}: {cause}") }
    })
}

impl Kubernetes {
    /// Creates a client. `account` is a folder with the files `token`, `ca.crt` and `namespace`.
    /// The token is read again when it is rotated. Call this within a tokio runtime.
    pub fn new(url: &str, account: &Path) -> Result<Self, Error> {
        hushnet_transport::install_crypto_provider();
        let invalid = |cause: String| Error::new(ErrorKind::Invalid, cause);
        let read = |name: &str| {
            let path = account.join(name);
            fs::read_to_string(&path)
                .map_err(|cause| invalid(format!("cannot read {}: {cause}", path.display())))
        };
        let address = url.parse().ok().filter(|_| url.starts_with("https://"));
        let mut config =
            Config::new(address.ok_or_else(|| invalid(format!("{url} is not an https:// URL")))?);
        read("token")?;
        let authority = read("ca.crt")?;
        let roots = CertificateDer::pem_slice_iter(authority.as_bytes()).flatten();
        config.root_cert = Some(roots.map(|root| root.to_vec()).collect());
        config.default_namespace = read("namespace")?.trim().to_owned();
        config.auth_info.token_file = Some(account.join("token").to_string_lossy().into());
        // The coordinator does its own retries, and a write that arrives late is useless.
        config.default_retry = false;
        Client::try_from(config)
            .map(Self)
            .map_err(|cause| invalid(format!("cannot use {url}: {}", explain(&cause))))
    }

    /// The external IP address of a Kubernetes node.
    pub async fn address_of_node(&self, name: &str) -> Result<IpAddr, Error> {
        let failed = |cause: String| {
            Error::new(ErrorKind::Unreachable, format!("cannot use the node {name}: {cause}"))
        };
        let nodes = Api::<Node>::all(self.0.clone());
        let node = tokio::time::timeout(STARTUP_TIMEOUT, nodes.get(name))
            .await
            .map_err(|_| failed("no answer".to_owned()))?;
        let node = node.map_err(|cause| failed(explain(&cause)))?;
        let addresses = node.status.and_then(|status| status.addresses).into_iter().flatten();
        let mut external = addresses.filter(|address| address.type_ == "ExternalIP");
        external
            .find_map(|ip| ip.address.parse().ok())
            .ok_or_else(|| failed("it has no ExternalIP".to_owned()))
    }
}
