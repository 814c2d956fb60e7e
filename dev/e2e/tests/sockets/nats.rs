//! Real processes behind NATs, in network namespaces.

use std::{thread, time::Duration};

use hushnet_e2e::{
    internet::Router::{self, Plain, Random, RandomWithIpv6},
    mesh_game::MeshGame,
};

use crate::cluster::prepare;

fn start(routers: &[Router], seconds: u64, flags: &str) -> MeshGame {
    let _data = prepare();
    MeshGame::start(routers, seconds, flags).unwrap()
}

#[test]
#[ignore = "needs root, ip and nft"]
fn peers_punch_through_nats_or_use_ipv6_or_else_play_through_the_directory() {
    let games = [(Plain, 0), (RandomWithIpv6, 0), (Random, 1)]
        .map(|(router, relayed)| (start(&[router; 2], 25, ""), relayed));
    for (game, relayed) in games {
        game.finish(relayed).unwrap();
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn three_peers_converge_after_a_partition() {
    let game = start(&[Plain; 3], 35, "");
    thread::sleep(Duration::from_secs(5));
    assert!(game.most_packets_per_second(1).unwrap() > 0.0);
    game.cut(&[0], Duration::from_secs(5)).unwrap();
    assert!(game.finish(0).unwrap().iter().any(|report| report["recoveries"] != 0));
}
