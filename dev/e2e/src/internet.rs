//! A small internet made of network namespaces: a backbone, and home networks behind NATs. It needs
//! root, `ip` and `nft`. None of the namespaces has a route to the real network.

use std::{
    process::{self, Command},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use anyhow::{Context, Result, ensure};

/// The backbone's own address, for a directory.
pub const BACKBONE: &str = "198.18.0.1";

/// What a home's router does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Router {
    /// Translates IPv4 addresses, and keeps the source port where it can.
    Plain,
    /// Picks a random source port for each destination.
    Random,
    /// Like `Random`, but also routes IPv6, through a firewall.
    RandomWithIpv6,
}

/// A set of network namespaces. Dropping it removes them.
pub struct Internet {
    prefix: String,
    made: Vec<String>,
}

fn run(script: &str) -> Result<String> {
    let output = Command::new("sh").args(["-ec", script]).output().context("cannot run sh")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

impl Internet {
    /// Builds a backbone, and one home network for each router.
    pub fn build(routers: &[Router]) -> Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let prefix = format!("hushnet-{}-{}", process::id(), COUNT.fetch_add(1, Relaxed));
        let mut internet = Self { prefix, made: Vec::new() };
        let core = internet.add("core")?;
        run(&format!(
            "ip -n {core} link add wan type bridge
             ip -n {core} addr add 198.18.0.1/24 dev wan
             ip -n {core} addr add fd00:18::1/64 dev wan nodad
             ip -n {core} link set wan up"
        ))?;
        for (number, &router) in routers.iter().enumerate() {
            internet.add_home(number, router)?;
        }
        Ok(internet)
    }

    fn add(&mut self, name: &str) -> Result<String> {
        let name = format!("{}-{name}", self.prefix);
        run(&format!("ip netns add {name}")).context("cannot make a network namespace")?;
        self.made.push(name.clone());
        run(&format!("ip -n {name} link set lo up")).map(|_| name)
    }

    fn add_home(&mut self, number: usize, kind: Router) -> Result<()> {
        let (core, n) = (self.backbone(), number + 2);
        let (router, home) =
            (self.add(&format!("router{number}"))?, self.add(&format!("home{number}"))?);
        let ports = if kind == Router::Plain { "" } else { "fully-random" };
        // Like a real home router, this one drops packets that belong to no outgoing connection.
        run(&format!(
            "ip -n {router} link add wan type veth peer name port{n} netns {core}
             ip -n {router} link add lan type veth peer name eth netns {home}
             ip -n {core} link set port{n} master wan up
             ip -n {router} addr add 198.18.0.{n}/24 dev wan
             ip -n {router} addr add 10.0.{n}.1/24 dev lan
             ip -n {home} addr add 10.0.{n}.2/24 dev eth
             ip -n {router} link set wan up; ip -n {router} link set lan up; ip -n {home} link set eth up
             ip -n {home} route add default via 10.0.{n}.1
             ip netns exec {router} sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'
             ip netns exec {router} nft '
               table ip nat {{ chain out {{ type nat hook postrouting priority 100; oifname wan masquerade {ports}; }}; }}
               table inet wall {{
                 chain own {{ type filter hook input priority 0; iifname wan meta l4proto udp ct state new drop; }}
                 chain through {{ type filter hook forward priority 0; iifname wan ct state new drop; }}
               }}'"
        ))?;
        if kind == Router::RandomWithIpv6 {
            run(&format!(
                "ip netns exec {router} sh -c 'echo 1 > /proc/sys/net/ipv6/conf/all/forwarding'
                 ip netns exec {core} sh -c 'echo 1 > /proc/sys/net/ipv6/conf/all/forwarding'
                 ip -n {router} addr add fd00:18::{n}/64 dev wan nodad
                 ip -n {router} addr add fd00:{n}::1/64 dev lan nodad
                 ip -n {home} addr add fd00:{n}::2/64 dev eth nodad
                 ip -n {home} route add default via fd00:{n}::1
                 ip -n {router} route add default via fd00:18::1
                 ip -n {core} route add fd00:{n}::/64 via fd00:18::{n}"
            ))?;
        }
        Ok(())
    }

    /// The backbone's namespace.
    pub fn backbone(&self) -> String {
        format!("{}-core", self.prefix)
    }

    /// A home's namespace.
    pub fn home(&self, number: usize) -> String {
        format!("{}-home{number}", self.prefix)
    }

    /// Connects a home to the backbone, or disconnects it.
    pub fn connect(&self, number: usize, connected: bool) -> Result<()> {
        let master = if connected { "master wan" } else { "nomaster" };
        run(&format!("ip -n {} link set port{} {master}", self.backbone(), number + 2)).map(drop)
    }

    /// The packets that a home has sent, of every kind.
    pub fn packets(&self, number: usize) -> Result<u64> {
        let count = run(&format!(
            "ip netns exec {} cat /sys/class/net/eth/statistics/tx_packets",
            self.home(number)
        ))?;
        Ok(count.trim().parse()?)
    }
}

impl Drop for Internet {
    fn drop(&mut self) {
        self.made.iter().for_each(|name| drop(run(&format!("ip netns delete {name}"))));
    }
}
