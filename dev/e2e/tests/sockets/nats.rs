//! Real processes behind NATs, in network namespaces.

use std::{thread, time::Duration};

use hushnet_e2e::{
    internet::Router::{self, Plain, Random, RandomWithIpv6},
    party::Party,
};

use crate::cluster::prepare;

fn party(routers: &[Router], seconds: u64, flags: &str) -> Party {
    let _data = prepare();
    Party::start(routers, seconds, flags).unwrap()
}

#[test]
#[ignore = "needs root, ip and nft"]
fn peers_punch_through_nats_or_use_ipv6_or_else_play_through_the_directory() {
    let parties = [(Plain, 0), (RandomWithIpv6, 0), (Random, 1)]
        .map(|(router, relayed)| (party(&[router; 2], 25, ""), relayed));
    for (party, relayed) in parties {
        party.finish(relayed).unwrap();
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn three_peers_converge_after_a_partition() {
    let party = party(&[Plain; 3], 35, "");
    thread::sleep(Duration::from_secs(5));
    assert!(party.most_packets_per_second(1).unwrap() > 0.0);
    party.cut(&[0], Duration::from_secs(5)).unwrap();
    assert!(party.finish(0).unwrap().iter().any(|report| report["recoveries"] != 0));
}
