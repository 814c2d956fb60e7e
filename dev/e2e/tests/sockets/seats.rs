//! Who gets a seat, and who loses one.

use hushnet::{Event, LeaveReason, Peer, Status};
use hushnet_arcade::{Pad, Yard};

use crate::{
    access::{issue, keygen},
    cluster::prepare,
    eventually,
    process::serve,
};

#[test]
fn a_ticket_takes_one_seat_unless_it_grants_more() {
    let data = prepare();
    let key = keygen(data.path(), "signer");
    let (_server, url) =
        serve(data.path(), &format!("--ticket-keys {}/keys.json", data.path().display()));
    for (arguments, granted) in [("ada --can play", 1), ("bob --can play --seats 3", 3)] {
        let builder = Peer::<Yard>::builder(&url.parse().unwrap()).local_players(8);
        let mut peer = builder.ticket(issue(&key, arguments).parse().unwrap()).connect().unwrap();
        let (mut seated, mut refused) = (0, 0);
        eventually(|| {
            for event in peer.frame(|_, _| Some(Pad::default())).unwrap().events() {
                seated += usize::from(matches!(event, Event::Seated { .. }));
                refused += usize::from(matches!(
                    event,
                    Event::Unseated { reason: LeaveReason::Forbidden, .. }
                ));
            }
            (seated + refused >= 8).then_some(())
        });
        assert_eq!(seated, granted);
    }
}

#[test]
fn a_seat_that_is_hands_off_goes_to_one_who_waits() {
    let data = prepare();
    let (_server, url) = serve(data.path(), "--seats 1 --idle-limit 1s");
    let [mut idle, mut eager] =
        [(); 2].map(|()| Peer::<Yard>::connect(&url.parse().unwrap()).unwrap());
    eventually(|| {
        (idle.frame(|_, _| Some(Pad::default())).unwrap().status() == Status::Playing).then_some(())
    });
    let mut was_told = false;
    eventually(|| {
        let frame = idle.frame(|_, _| Some(Pad::default())).unwrap();
        was_told |= frame
            .events()
            .iter()
            .any(|e| matches!(e, Event::Unseated { reason: LeaveReason::Idle, .. }));
        let status = eager.frame(|_, _| Some(Pad { stick: 100, jump: false })).unwrap().status();
        (was_told && status == Status::Playing).then_some(())
    });
}
