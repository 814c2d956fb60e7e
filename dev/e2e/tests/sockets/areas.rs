//! Many areas in one process, through the public crate.

use std::{collections::BTreeSet, time::Duration};

use hushnet::{AreaId, ErrorKind, Identity, Peer, Server, Status};
use hushnet_arcade::Yard;
use hushnet_plaza::{Intent, Plaza};

use crate::eventually;

fn room(number: usize) -> AreaId {
    format!("room-{number}").parse().unwrap()
}

fn neighbours(peer: &mut Peer<Yard>) -> Vec<AreaId> {
    peer.neighbours().into_iter().map(|frame| frame.unwrap().area().clone()).collect()
}

#[test]
fn an_area_starts_when_wanted_sleeps_when_not_and_wakes_with_its_state() {
    let data = tempfile::tempdir().unwrap();
    for builder in [Server::<Yard>::builder(), Server::builder().data(data.path())] {
        let server = builder.sleep_after(Duration::ZERO).start().unwrap();
        assert!(server.stats(&room(1)).is_none());
        let join = || Peer::<Yard>::connect(&server.url().with_area(room(1))).unwrap();
        let mut first = join();
        first.vote(0, 2).unwrap();
        let tick = eventually(|| {
            let frame = first.frame(|_, _| None).unwrap();
            (frame.crowd().votes(0) == [0, 0, 1]).then_some(frame.tick())
        });
        drop(first);
        eventually(|| server.stats(&room(1)).is_none().then_some(()));
        let mut second = join();
        let frame = eventually(|| {
            Some(second.frame(|_, _| None).unwrap()).filter(|frame| frame.tick() >= tick)
        });
        assert_eq!(frame.crowd().votes(0), [0, 0, 1]);
    }
}

#[test]
fn leaving_one_area_does_not_disturb_another() {
    let server = Server::<Yard>::builder().start().unwrap();
    let mut peer = Peer::<Yard>::connect(server.url()).unwrap();
    peer.set_interest([room(1), room(2)]).unwrap();
    eventually(|| (neighbours(&mut peer) == [room(1), room(2)]).then_some(()));
    peer.set_interest([room(2)]).unwrap();
    eventually(|| {
        (neighbours(&mut peer) == [room(2)] && server.stats(&room(1))?.watchers == 0).then_some(())
    });
    let tick = peer.neighbours().remove(0).unwrap().tick();
    eventually(|| (peer.neighbours().remove(0).unwrap().tick() > tick + 60).then_some(()));
    assert_eq!((peer.stats().feed_gaps, peer.stats().hash_mismatches), (0, 0));

    assert_eq!(peer.set_interest((0..9).map(room)).unwrap_err().kind(), ErrorKind::Invalid);
    peer.go_to("nowhere".parse().unwrap());
    assert_eq!(eventually(|| peer.frame(|_, _| None).err()).kind(), ErrorKind::NoSuchArea);
    assert_eq!(peer.frame(|_, _| None).unwrap().area(), &AreaId::default());
}

#[test]
fn switching_areas_twenty_times_a_second_is_throttled() {
    let server = Server::<Yard>::builder().start().unwrap();
    let (mut peer, started) =
        (Peer::<Yard>::connect(server.url()).unwrap(), std::time::Instant::now());
    for number in 0..60 {
        peer.go_to(room(number));
        peer.frame(|_, _| None).unwrap();
        std::thread::sleep(Duration::from_millis(50));
    }
    eventually(|| (peer.frame(|_, _| None).unwrap().area() == &room(59)).then_some(()));
    let woken = (0..60).filter(|&number| server.stats(&room(number)).is_some()).count();
    assert!(woken as f64 <= 12.0 + 4.0 * started.elapsed().as_secs_f64(), "{woken}");
}

#[test]
fn the_server_throttles_an_identity_that_does_not_throttle_itself() {
    let (server, identity) = (Server::<Yard>::builder().start().unwrap(), Identity::generate());
    let connect = || {
        let builder = Peer::<Yard>::builder(server.url()).identity(identity.clone());
        builder.connect_timeout(Duration::from_millis(800)).connect()
    };
    let burst = || {
        std::thread::scope(|scope| {
            [(); 48].map(|()| scope.spawn(connect)).map(|t| t.join().unwrap().err())
        })
    };
    eventually(|| {
        burst()
            .into_iter()
            .flatten()
            .find(|error| error.to_string().contains("opens links too fast"))
    });
    Peer::<Yard>::connect(server.url()).unwrap();
}

#[test]
fn a_peer_sees_into_the_next_area_and_follows_its_avatar_there() {
    let server = Server::<Plaza>::builder().area("x0y0".parse().unwrap()).start().unwrap();
    let (mut peer, mut seen) = (Peer::<Plaza>::connect(server.url()).unwrap(), BTreeSet::new());
    let frame = eventually(|| {
        seen.extend(peer.neighbours().into_iter().map(|frame| frame.unwrap().area().to_string()));
        let frame = peer.frame(|_, _| Some(Intent::Walk(1, 0))).unwrap();
        (frame.area().as_str() == "x2y0" && frame.status() == Status::Playing).then_some(frame)
    });
    assert_eq!(frame.state().avatars()[&peer.player()].crossings(), 2);
    assert!(seen.contains("x2y0") && !seen.contains("x4y0"), "{seen:?}");
    eventually(|| (server.stats(&"x1y0".parse().unwrap())?.players == 0).then_some(()));
}

#[test]
fn an_avatar_bounces_off_an_area_with_no_free_seat() {
    let server = Server::<Plaza>::builder().area("x0y0".parse().unwrap()).seats(1).start().unwrap();
    let next = server.url().with_area("x1y0".parse().unwrap());
    let mut sitter =
        Peer::<Plaza>::builder(&next).passive_after(crate::PATIENCE).connect().unwrap();
    eventually(|| {
        sitter
            .frame(|_, _| Some(Intent::Stand))
            .unwrap()
            .state()
            .avatars()
            .first_key_value()
            .map(drop)
    });
    let mut walker = Peer::<Plaza>::connect(server.url()).unwrap();
    eventually(|| {
        assert_eq!(sitter.frame(|_, _| Some(Intent::Stand)).unwrap().state().avatars().len(), 1);
        // Release the input after the crossing, or the player would walk out again on returning.
        let me = walker.player();
        let fresh = |seen: &Plaza| seen.avatars().get(&me).is_some_and(|a| a.crossings() == 0);
        let frame = walker.frame(|seen, _| Some(Intent::Walk(fresh(seen).into(), 0))).unwrap();
        let is_back = frame.state().avatars().get(&me).is_some_and(|a| a.crossings() > 0);
        (is_back && frame.area().as_str() == "x0y0").then_some(())
    });
}
