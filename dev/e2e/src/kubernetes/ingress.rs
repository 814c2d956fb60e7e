//! Stands in for an Ingress controller: nginx, with the routes of the Ingress that the API server has.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    event::Event,
    kubelet::{items, text},
};
use crate::{cdn::proxies::Proxy, web::free_addresses};

/// The address that nginx reports for every client, since one on loopback would count as private.
const CLIENT: &str = "198.51.100.7";

/// The way from outside into a cluster.
pub(crate) struct Ingress {
    /// The name that it serves.
    pub host: String,
    /// Where its ports for HTTP and HTTPS are.
    pub ports: [SocketAddr; 2],
    /// Where clients on this machine can fetch the feed: the cache tier, or else nginx's plain port.
    pub feed: SocketAddr,
    /// All bytes that have crossed the two ports.
    traffic: Arc<Mutex<Vec<u8>>>,
    _proxies: Vec<Proxy>,
}

/// The addresses of the pods that a Service's port leads to.
fn endpoints(event: &Event, service: &str, port: &Value) -> Result<Vec<String>> {
    let spec = &event.plane.json(&format!("get service {service}"))?["spec"];
    let port = items(&spec["ports"]).find(|it| it["port"] == *port && it["protocol"] == "TCP");
    let target = &port.with_context(|| format!("{service} has no such port"))?["targetPort"];
    let component = text(&spec["selector"]["app.kubernetes.io/component"]);
    let pods = event.pods.iter().filter(|(name, _)| name.starts_with(component));
    Ok(pods.map(|(_, pod)| format!("{}:{target}", pod.ip)).collect())
}

/// Forwards connections to `inner`, and copies their bytes into `traffic`.
fn record(inner: SocketAddr, traffic: Arc<Mutex<Vec<u8>>>) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let copy = move |mut from: TcpStream, mut to: TcpStream| {
        let (traffic, mut buffer) = (traffic.clone(), [0; 16 << 10]);
        thread::spawn(move || {
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                traffic.lock().extend(&buffer[..length]);
                if to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            drop(to.shutdown(Shutdown::Both));
        })
    };
    // The thread ends with the first connection after nginx has stopped.
    thread::spawn(move || -> Result<()> {
        loop {
            let (outside, inside) = (listener.accept()?.0, TcpStream::connect(inner)?);
            copy(outside.try_clone()?, inside.try_clone()?);
            copy(inside, outside);
        }
    });
    Ok(address)
}

impl Ingress {
    pub fn start(event: &Event) -> Result<Self> {
        let spec = event.plane.json("get ingress web")?["spec"].take();
        let host = text(&spec["rules"][0]["host"]).to_owned();
        ensure!(spec["tls"][0]["hosts"][0] == *host, "the certificate is for another name");
        let ([plain, secure], mut proxies) = (free_addresses()?, Vec::new());
        let (mut upstreams, mut locations) = (String::new(), String::new());
        for rule in items(&spec["rules"][0]["http"]["paths"]) {
            let service = &rule["backend"]["service"];
            let (name, port) = (text(&service["name"]), &service["port"]["number"]);
            let servers = match name {
                "cache" => {
                    let cache = Proxy::varnish(&endpoints(event, "web", &4873.into())?)?;
                    let address = cache.address.to_string();
                    proxies.push(cache);
                    vec![address]
                }
                _ if rule["pathType"] == "Prefix" => endpoints(event, name, port)?,
                _ => bail!("{rule} is not known here"),
            };
            let servers: String = servers.iter().map(|it| format!("server {it}; ")).collect();
            upstreams += &format!("upstream {name} {{ {servers}}}\n");
            locations +=
                &format!("location {} {{ proxy_pass http://{name}; }}\n", text(&rule["path"]));
        }
        let site = format!(
            "{upstreams}server {{ listen {plain}; listen {secure} ssl http2; server_name {host};
             ssl_certificate certificate.pem; ssl_certificate_key certificate.key;
             proxy_http_version 1.1; proxy_buffering off; proxy_set_header Host $http_host;
             proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
             proxy_set_header X-Forwarded-For {CLIENT}; proxy_set_header X-Forwarded-Proto $scheme;
             {locations}}}"
        );
        let feed = proxies.first().map_or(plain, |cache| cache.address);
        proxies.push(Proxy::nginx_with(&site, secure)?);
        let traffic = Arc::<Mutex<Vec<u8>>>::default();
        let ports = [record(plain, traffic.clone())?, record(secure, traffic.clone())?];
        Ok(Self { host, ports, feed, traffic, _proxies: proxies })
    }

    /// Whether this text has crossed the outer side in the clear.
    pub fn has_seen(&self, text: &str) -> bool {
        self.traffic.lock().windows(text.len()).any(|part| part == text.as_bytes())
    }
}
