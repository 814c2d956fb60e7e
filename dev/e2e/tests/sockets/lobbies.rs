//! Lobbies, and games with no host, on loopback.

use std::{net::UdpSocket, thread, time::Duration};

use hushnet::{ErrorKind, Game, Identity, Lobby, MeshSettings, Peer, Server, Status, Url};
use hushnet_arcade::{Pad, Yard};
use hushnet_e2e::binary::Process;
use hushnet_plaza::Plaza;

use crate::{PATIENCE, cluster::prepare, eventually, process::start};

fn enrol(url: &Url, name: &str, identity: &Identity) -> Lobby<Yard> {
    Peer::builder(url)
        .name(name)
        .identity(identity.clone())
        .connect_timeout(PATIENCE)
        .lobby()
        .unwrap()
}

fn guest(url: &Url, name: &str) -> Lobby<Yard> {
    enrol(url, name, &Identity::generate())
}

pub fn at_once() -> MeshSettings {
    MeshSettings::default().start_in(Duration::ZERO)
}

fn denial(result: Result<(), hushnet::Error>) -> String {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Lobby, "{error}");
    error.to_string()
}

/// Starts the game from the first lobby, once that lobby lists all the other members.
pub fn begin<G: Game>(mut lobbies: Vec<Lobby<G>>) -> Vec<Peer<G>> {
    eventually(|| (lobbies[0].members().len() == lobbies.len()).then_some(()));
    lobbies[0].start().unwrap();
    let play = |lobby: Lobby<G>| {
        eventually(|| lobby.has_started().then_some(()));
        lobby.play().unwrap()
    };
    lobbies.into_iter().map(play).collect()
}

/// Plays until all have a seat in one final state that is newer than any so far.
fn agree(peers: &mut [Peer<Yard>]) {
    let (count, since) =
        (peers.len(), peers.iter().map(|peer| peer.stats().final_tick).max().unwrap());
    let mut stick = 0i8;
    eventually(|| {
        stick = stick.wrapping_add(1);
        let mut playing = |peer: &mut Peer<Yard>| {
            peer.frame(|_, _| Some(Pad { stick, jump: false })).unwrap().status() == Status::Playing
        };
        let all_play = peers.iter_mut().map(&mut playing).fold(true, |all, one| all & one);
        let first =
            peers[0].stats().checkpoint.filter(|&(tick, _)| tick > since + 60 && all_play)?;
        peers
            .iter()
            .all(|peer| (peer.stats().checkpoint, peer.stats().players) == (Some(first), count))
            .then_some(())
    });
}

#[test]
fn peers_find_join_and_leave_lobbies_by_name() {
    let server = Server::<Yard>::builder().start().unwrap();
    let [mut ada, mut twin, mut bob] = ["ada", "ada", "bob"].map(|name| guest(server.url(), name));
    let (name, tag) = ada.handle().split_once('#').unwrap();
    assert!(
        name == "ada"
            && tag.len() == 4
            && tag.parse::<u16>().is_ok()
            && twin.handle() != ada.handle()
    );
    assert_eq!(
        denial(bob.join("eve#0000")),
        "cannot join eve#0000: nobody with this game has that handle, which looks like ada#1234"
    );
    assert!(denial(bob.join(ada.handle())).ends_with("that player is in no lobby"));
    assert_eq!(ada.host(&at_once().seats(99)).unwrap_err().kind(), ErrorKind::Invalid);

    ada.host(&at_once()).unwrap();
    bob.join(ada.handle()).unwrap();
    twin.join(bob.handle()).unwrap();
    assert_eq!(bob.find("b").unwrap()[0].members(), [ada.handle(), bob.handle(), twin.handle()]);
    assert_eq!((bob.find("").unwrap().len(), bob.find("c").unwrap().len()), (1, 0));
    let other_game = Peer::<Plaza>::builder(server.url()).name("ada").lobby().unwrap();
    assert_eq!(other_game.find("").unwrap(), []);
    assert_eq!(denial(bob.start()), "only the host of a lobby can start its game");

    drop(ada);
    eventually(|| (bob.is_host() && bob.members().len() == 2).then_some(()));
    bob.leave();
    eventually(|| (twin.is_host() && twin.members() == [twin.handle()]).then_some(()));
    twin.leave();
    eventually(|| bob.find("").unwrap().is_empty().then_some(()));
}

#[test]
fn a_lobby_closes_at_the_start_but_takes_its_own_back_and_the_game_outlives_the_directory() {
    let (server, identity) = (Server::<Yard>::builder().start().unwrap(), Identity::generate());
    let (mut ada, mut bob) = (guest(server.url(), "ada"), enrol(server.url(), "bob", &identity));
    let (mut eve, handle) = (guest(server.url(), "eve"), ada.handle().to_owned());
    ada.host(&at_once()).unwrap();
    bob.join(&handle).unwrap();
    let mut peers = begin(vec![ada, bob]);
    agree(&mut peers);
    assert!(denial(eve.join(&handle)).ends_with("has closed, because its game has started"));
    assert_eq!(
        (eve.find("").unwrap(), peers[0].cheer(0).unwrap_err().kind()),
        (Vec::new(), ErrorKind::Invalid)
    );

    drop(peers.pop());
    let mut bob = enrol(server.url(), "bob", &identity);
    let own = bob.handle().to_owned();
    bob.join(&own).unwrap();
    peers.push(bob.play().unwrap());
    agree(&mut peers);
    server.shutdown().unwrap();
    agree(&mut peers);
    peers.pop().unwrap().leave();
    eventually(|| {
        (peers[0].frame(|_, _| Some(Pad::default())).is_ok() && peers[0].stats().players == 1)
            .then_some(())
    });
}

#[test]
fn a_lobby_outlives_its_directory_and_a_host_who_left_meanwhile() {
    let data = prepare();
    let (directory, url) = Process::listen("directory", data.path(), "").unwrap();
    let [mut ada, mut bob] = ["ada", "bob"].map(|name| guest(&url.parse().unwrap(), name));
    ada.host(&at_once()).unwrap();
    bob.join(ada.handle()).unwrap();
    drop(directory);
    drop(ada);
    eventually(|| bob.outage());
    let _directory = Process::listen("directory", data.path(), "").unwrap();
    eventually(|| (bob.outage().is_none() && bob.is_host()).then_some(()));
    agree(&mut begin(vec![bob]));
}

#[test]
fn a_newcomer_watches_a_running_game_that_stays_open_and_steps_in() {
    let server = Server::<Yard>::builder().start().unwrap();
    let (mut ada, mut bob) = (guest(server.url(), "ada"), guest(server.url(), "bob"));
    let handle = ada.handle().to_owned();
    ada.host(&at_once().stays_open(true)).unwrap();
    let mut peers = begin(vec![ada]);
    agree(&mut peers);
    assert!(bob.find("ada").unwrap()[0].has_started());
    bob.join(&handle).unwrap();
    let mut late = bob.play().unwrap();
    assert!(late.frame(|_, _| None).unwrap().tick() > 60);
    eventually(|| (late.frame(|_, _| None).unwrap().status() == Status::Watching).then_some(()));
    peers.push(late);
    agree(&mut peers);
}

#[test]
fn peers_who_reach_different_mirrors_play_by_way_of_one_who_reaches_both() {
    let key = Identity::generate();
    let mirrors =
        [(); 2].map(|()| Server::<Yard>::builder().identity(key.clone()).start().unwrap());
    let dead = UdpSocket::bind("127.0.0.1:0").unwrap();
    let first = mirrors[0].url().to_string().split(['@', '/']).nth(3).unwrap().to_owned();
    let all = mirrors[1]
        .url()
        .to_string()
        .replace('@', &format!("@{},{first},", dead.local_addr().unwrap()));
    let mut ada = guest(&all.parse().unwrap(), "ada");
    ada.host(&at_once()).unwrap();
    let mut others = mirrors.each_ref().map(|mirror| guest(mirror.url(), "bob"));
    others.iter_mut().for_each(|other| eventually(|| other.join(ada.handle()).ok()));
    let mut peers = begin([ada].into_iter().chain(others).collect());
    agree(&mut peers);
    assert_eq!(peers.iter().map(|peer| peer.stats().mesh_links).collect::<Vec<_>>(), [2, 1, 1]);
}

#[test]
fn the_lobby_command_hosts_finds_and_joins() {
    let data = prepare();
    let (_directory, url) = Process::listen("directory", data.path(), "").unwrap();
    let flags = "--bot --seconds 12 --json";
    let (host, handle) = Process::announce(
        None,
        &format!("lobby host {url} --name ada --start-with 2 --start-in 0s {flags}"),
    )
    .unwrap();
    assert_eq!(start(&format!("lobby find {url}")).text(), format!("waiting  {handle}\n"));
    let missing = start(&format!("lobby join {url} bob#1")).output();
    assert!(
        String::from_utf8_lossy(&missing.stderr).starts_with("error: cannot join bob#1: nobody")
    );
    assert_eq!(start(&format!("lobby host {url}")).output().status.code(), Some(2));

    let joiner = thread::spawn(move || start(&format!("lobby join {url} {handle} {flags}")).json());
    for report in [host.json().unwrap(), joiner.join().unwrap()] {
        assert!(
            report["players_seen"] == 2
                && report["mesh_links"] == 1
                && report["checkpoints_verified"] != 0,
            "{report}"
        );
    }
}
