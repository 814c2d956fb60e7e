//! Runs nginx with nchan, which passes each message that is posted to it on to its WebSockets.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hushnet_process::{Process, free_addresses};

use crate::{loop_threads::until, websockets::Load};

/// Where Debian's `libnginx-mod-nchan` puts the module.
const MODULE: &str = "/usr/lib/nginx/modules/ngx_nchan_module.so";

pub(crate) struct Nchan {
    pub process: Process,
    /// Where the clients connect.
    pub address: SocketAddr,
    plain_address: SocketAddr,
}

/// Starts nginx as one process. It takes TLS on the second address.
fn start_nginx(
    folder: &Path,
    [plain, tls]: [SocketAddr; 2],
    connections: usize,
) -> Result<Process> {
    ensure!(Path::new(MODULE).exists(), "this needs nginx, and nchan at {MODULE}");
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|name| format!("{name}_temp_path {name};")).join(" ");
    let configuration = format!(
        "load_module {MODULE}; daemon off; master_process off; pid pid;
        events {{ worker_connections {connections}; }}
        http {{
          access_log off; {temporary}
          server {{
            listen {plain}; listen {tls} ssl; ssl_protocols TLSv1.3;
            ssl_certificate certificate.pem; ssl_certificate_key certificate.key;
            nchan_channel_id feed;
            location /link {{ nchan_subscriber websocket; nchan_subscriber_first_message newest; }}
            location /publish {{ nchan_publisher http; }}
          }}
        }}"
    );
    fs::write(folder.join("nginx.conf"), configuration)?;
    let mut command = Command::new("nginx");
    command.arg("-p").arg(folder).args(["-c", "nginx.conf", "-e", "stderr"]).stdout(Stdio::null());
    let nginx = Process::of(&mut command)?;
    until("nginx listens", || TcpStream::connect(plain).is_ok()).map(|()| nginx)
}

/// Posts messages at an even rate, until `is_over` is set.
fn publish(address: SocketAddr, load: &Load, bytes: usize, is_over: &AtomicBool) -> Result<()> {
    let request = format!(
        "POST /publish HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/octet-stream\r\n\
         Content-Length: {bytes}\r\n\r\n{}",
        "x".repeat(bytes)
    );
    let (mut stream, mut due) = (TcpStream::connect(address)?, Instant::now());
    while !is_over.load(Relaxed) {
        stream.write_all(request.as_bytes())?;
        ensure!(stream.read(&mut [0; 4096])? > 0, "nginx has closed the publisher's connection");
        due += Duration::from_secs(1) / load.messages_per_second as u32;
        thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    Ok(())
}

impl Nchan {
    /// Starts in a folder that has `certificate.pem` and `certificate.key`.
    pub fn start(folder: &Path, load: &Load) -> Result<Self> {
        let addresses = free_addresses()?;
        // nginx closes idle connections when fewer than a sixteenth are free.
        let process = start_nginx(folder, addresses, load.watchers * 9 / 8 + 100)?;
        Ok(Self {
            process,
            address: addresses[usize::from(load.has_tls)],
            plain_address: addresses[0],
        })
    }

    /// Posts messages of this size while `measure` runs.
    pub fn publish_during<T>(
        &self,
        load: &Load,
        bytes: usize,
        measure: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let publisher = scope.spawn(|| publish(self.plain_address, load, bytes, &is_over));
            // A measurement must not start or end in the middle of a burst of writes.
            thread::sleep(Duration::from_secs(1) / 2 / load.messages_per_second as u32);
            let outcome = measure();
            is_over.store(true, Relaxed);
            publisher.join().expect("the publisher does not panic").and(outcome)
        })
    }
}
