//! Runs Varnish and nginx on loopback, with the configurations that users get.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpStream},
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{
    binary::{Process, add_words},
    kubernetes::until,
    web::free_addresses,
};

const VCL: &str = include_str!("../../../../k8s/components/cache/default.vcl");
const CACHE_MANIFEST: &str = include_str!("../../../../k8s/components/cache/cache.yaml");
const NGINX_SITE: &str = include_str!("../../../../docs/nginx.conf");
/// The event's name in the docs and in the manifests.
pub(crate) const HOST: &str = "play.example.org";

pub(crate) struct Proxy {
    pub address: SocketAddr,
    _process: Process,
    folder: TempDir,
}

impl Proxy {
    fn start(program: &str, arguments: &str, address: SocketAddr, folder: TempDir) -> Result<Self> {
        let (mut command, log) = (Command::new(program), folder.path().join("log"));
        let file = File::create(&log)?;
        add_words(command.current_dir(&folder).stdout(file.try_clone()?).stderr(file), arguments);
        let process = Process::of(&mut command)?;
        until(program, || {
            TcpStream::connect(address)
                .with_context(|| fs::read_to_string(&log).unwrap_or_default())
        })?;
        Ok(Self { address, _process: process, folder })
    }

    /// Varnish, as the cache component runs it. A director stands in for the relays' Service: it
    /// takes the origins in turn, and drops one when its probe fails.
    pub fn varnish(origins: &[String]) -> Result<Self> {
        let (folder, [address]) = (tempfile::tempdir()?, free_addresses()?);
        let (mut backends, mut members) = (String::new(), String::new());
        for (number, origin) in origins.iter().enumerate() {
            let probe = r#".url = "/healthz"; .interval = 2s; .timeout = 20s; .window = 1; .threshold = 1; .initial = 1;"#;
            backends +=
                &format!("backend r{number} {{ .host = \"{origin}\"; .probe = {{ {probe} }} }}\n");
            members += &format!("service.add_backend(r{number}); ");
        }
        let rules = &VCL[VCL.find("sub ").context("the VCL has no rules")?..];
        let vcl = format!(
            "vcl 4.1;\nimport directors;\n{backends}sub vcl_init {{ new service = directors.round_robin(); {members}}}\n\
             sub vcl_backend_fetch {{ set bereq.backend = service.backend(); }}\n{rules}"
        );
        fs::write(folder.path().join("default.vcl"), vcl)?;
        let words = CACHE_MANIFEST.split_whitespace();
        let tuning: Vec<_> =
            words.filter(|it| it.starts_with("-p") || it.starts_with("-s")).collect();
        let (at, tuning) = (folder.path().display(), tuning.join(" "));
        let arguments = format!(
            "varnishd -F -jnone -Tnone -a{address} -n{at}/work -f{at}/default.vcl {tuning}"
        );
        // In a session of its own, as in a container, Varnish is scheduled as one group. Otherwise its
        // thousands of threads would leave the tester's two almost no turns.
        let varnish = Self::start("setsid", &arguments, address, folder)?;
        // The port is open before the rules are compiled.
        until("Varnish", || crate::web::get(&address.to_string(), "/healthz")).map(|_| varnish)
    }

    /// nginx, with the site from the docs.
    pub fn nginx(origin: &str) -> Result<Self> {
        let [address] = free_addresses()?;
        let site = NGINX_SITE
            .replace("listen 443", &format!("listen {address}"))
            .replace("127.0.0.1:4870", origin);
        Self::nginx_with(
            &site.replace("/var/cache/hushnet", "cache").replace("/etc/hushnet/", ""),
            address,
        )
    }

    /// nginx with any site. Its folder has `certificate.pem` and `certificate.key`.
    pub fn nginx_with(site: &str, address: SocketAddr) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let made = rcgen::generate_simple_self_signed([HOST.to_owned(), address.ip().to_string()])?;
        fs::write(folder.path().join("certificate.pem"), made.cert.pem())?;
        fs::write(folder.path().join("certificate.key"), made.signing_key.serialize_pem())?;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|name| format!("{name}_temp_path {name};")).join(" ");
        let main = format!(
            "daemon off; master_process off; user root; pid pid; worker_rlimit_nofile 20000;\n\
             events {{ worker_connections 19000; }}\nhttp {{ access_log off; {temporary}\n{site}\n}}"
        );
        fs::write(folder.path().join("nginx.conf"), main)?;
        let arguments = format!("-p {} -c nginx.conf -e stderr", folder.path().display());
        Self::start("nginx", &arguments, address, folder)
    }

    /// The variables that make a process trust nginx's certificate.
    pub fn trust(&self) -> String {
        format!(
            "SSL_CERT_FILE={0}/certificate.pem SSL_CERT_DIR={0}/none",
            self.folder.path().display()
        )
    }
}
