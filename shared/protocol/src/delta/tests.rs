use std::time::Duration;

use hushnet_base::{Moment, Rng, limits};
use hushnet_proto::{Delta, Entry, Fact, InputChange, Seal, entry, fact};
use prost::Message;

use super::*;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn seal(tick: u64) -> entry::Kind {
    entry::Kind::Seal(Seal { tick, hash: Some(tick) })
}

fn change(player: u64, tick: u64, value: Vec<u8>) -> entry::Kind {
    let kind =
        Some(fact::Kind::Input(InputChange { sequence: !0 - 9 + tick % 10, value: value.into() }));
    entry::Kind::Fact(Fact { tick, player, kind, ..Fact::default() })
}

fn host_and_client(store: &mut DeltaStore) -> [Neighbour; 2] {
    let mut host = Neighbour::new(Direction::DOWN, Direction::UP);
    host.send_from(store.next_id(), store);
    let mut client = Neighbour::new(Direction::UP, Direction::DOWN);
    client.receive_from(store.next_id());
    [host, client]
}

/// A seal, or a run of input changes by one of several players, who come and go.
fn random_entries(rng: &mut Rng, time: u64, players: u64) -> Vec<entry::Kind> {
    if rng.chance(1, 5) {
        return vec![seal(rng.bits())];
    }
    let player = !(time / 300 * players / 2 + rng.below(players));
    let (first, length) = (rng.below(1 << 34), [0, 2, 2, 2, 128][rng.below(5) as usize]);
    (first..=first + rng.below(4))
        .map(|tick| change(player, tick, vec![tick as u8; length]))
        .collect()
}

#[test]
fn entries_arrive_once_and_in_order_and_then_the_link_is_silent() {
    for seed in 0..60 {
        let rng = &mut Rng::new(seed);
        let (loss, burst) = (rng.below(50), 1 + rng.below(60));
        let players = [1, 8, 300, 1 << 20][seed as usize % 4];
        let (mut store, mut empty) = (DeltaStore::new(1 << 16), DeltaStore::new(1));
        // The link starts after its players were introduced.
        for entry in (0..10).flat_map(|_| random_entries(rng, 0, players)) {
            store.push(Moment::ZERO, entry);
        }
        let [mut host, mut client] = host_and_client(&mut store);
        let mut wire = Vec::<(Moment, bool, Delta)>::new();
        let (mut created, mut got) = (Vec::new(), Vec::new());
        for time in 0..20_000 {
            let now = ms(time);
            if time < 2000 && rng.chance(1, 30) {
                for entry in (0..burst).flat_map(|_| random_entries(rng, time, players)) {
                    created.push(entry.clone());
                    store.push(now, entry);
                }
            }
            for (_, down, delta) in wire.extract_if(.., |(at, ..)| *at <= now) {
                assert!(delta.encoded_len() <= limits::DELTA_BYTES + 30);
                if down {
                    got.extend(client.handle_entries(now, delta).unwrap());
                } else {
                    host.handle_ack(now, &delta, &store);
                    store.forget_before(host.first_unacked().unwrap());
                }
            }
            let down = host.transmit(now, &mut store).into_iter().map(|delta| (true, delta));
            let up = client.transmit(now, &mut empty).into_iter().map(|delta| (false, delta));
            for (down, delta) in down.chain(up) {
                for _ in 0..if rng.chance(loss, 100) { 0 } else { 1 + rng.below(2) } {
                    let delay = if rng.chance(1, 20) { 900 } else { 20 + rng.below(80) };
                    wire.push((now + ms(delay), down, delta.clone()));
                }
            }
        }
        assert!(got == created, "seed {seed}: {} of {}", got.len(), created.len());
        assert_eq!((host.deadline(&store), client.deadline(&empty)), (None, None));
    }
}

#[test]
fn a_lazy_change_waits_and_an_urgent_one_does_not() {
    let sends_when_losing = |lost: u64| {
        let (mut store, mut empty) = (DeltaStore::new(100), DeltaStore::new(1));
        let mut player = Neighbour::new(Direction::UP, Direction::DOWN);
        let mut host = Neighbour::new(Direction::DOWN, Direction::UP);
        player.send_from(1, &mut store);
        player.set_patience(ms(60));
        let mut sends = Vec::new();
        for time in 0..600 {
            if [10, 30, 400].contains(&time) {
                store.push(ms(time), change(1, time, vec![1]));
            }
            if time == 400 {
                store.hurry();
            }
            for delta in player.transmit(ms(time), &mut store) {
                sends.push(time);
                if time != lost {
                    host.handle_entries(ms(time), delta).unwrap();
                }
            }
            for ack in host.transmit(ms(time), &mut empty) {
                player.handle_ack(ms(time), &ack, &store);
            }
        }
        sends
    };
    assert_eq!(sends_when_losing(0), [70, 130, 190, 400, 460, 520]);
    assert_eq!(sends_when_losing(70), [70, 130, 190, 400, 415, 430, 445]);
}

#[test]
fn a_run_of_a_known_player_takes_a_few_bytes_besides_its_values() {
    let mut store = DeltaStore::new(100);
    let [mut host, _] = host_and_client(&mut store);
    let mut send_run = |first: u64| {
        for tick in first..first + 4 {
            let kind =
                Some(fact::Kind::Input(InputChange { sequence: tick, value: vec![1, 2].into() }));
            store.push(
                ms(first),
                entry::Kind::Fact(Fact { tick, player: !0, kind, ..Fact::default() }),
            );
        }
        store.hurry();
        let delta = host.transmit(ms(first), &mut store).remove(0);
        host.handle_ack(ms(first), &Delta { ack: store.next_id() - 1, ..Delta::default() }, &store);
        delta.packed.len() - 8
    };
    assert_eq!([send_run(1000), send_run(2000)], [15, 7]);
}

#[test]
fn a_reported_gap_is_filled_after_one_round_trip() {
    let (mut store, mut empty) = (DeltaStore::new(100), DeltaStore::new(1));
    let [mut host, mut client] = host_and_client(&mut store);
    let mut got = Vec::new();
    for time in 1000..1100 {
        if [1000, 1010, 1020].contains(&time) {
            store.push(ms(time), seal(time));
        }
        for delta in host.transmit(ms(time), &mut store).into_iter().filter(|_| time > 1010) {
            got.extend(client.handle_entries(ms(time), delta).unwrap().iter().map(|_| time));
        }
        for delta in client.transmit(ms(time), &mut empty) {
            host.handle_ack(ms(time), &delta, &store);
        }
    }
    assert_eq!(got, [1041; 3]);
}

#[test]
fn only_the_lost_part_of_a_long_burst_is_sent_again() {
    // The loss of the last datagram is found by the timer.
    for (lost, most_resent) in [(&[3][..], 1), (&[0, 9, 10, 17], 4), (&[22], 1)] {
        let (mut store, mut empty) = (DeltaStore::new(1000), DeltaStore::new(1));
        let [mut host, mut client] = host_and_client(&mut store);
        for tick in 0..160 {
            store.push(ms(1000), change(1, tick, vec![1; 128]));
        }
        store.hurry();
        // Seven entries fit into a datagram, so the first send has 23.
        let (mut sent, mut got) = (0, 0);
        for now in (1000..3000).map(ms) {
            for delta in host.transmit(now, &mut store) {
                if !lost.contains(&sent) {
                    got += client.handle_entries(now, delta).unwrap().len();
                }
                sent += 1;
            }
            for delta in client.transmit(now, &mut empty) {
                host.handle_ack(now, &delta, &store);
            }
        }
        assert_eq!(got, 160);
        // Up to two more datagrams carry the redundant copies.
        assert!((24..=25 + most_resent).contains(&sent), "{sent} with {lost:?} lost");
    }
}

#[test]
fn a_neighbour_that_never_acks_falls_behind_the_cap() {
    let mut store = DeltaStore::new(10);
    let [host, _] = host_and_client(&mut store);
    for tick in 1..=100 {
        store.push(Moment::ZERO, seal(tick));
        assert_eq!(host.is_behind(&store), tick > 10);
    }
    assert_eq!(store.count(), 10);
}

#[test]
fn ids_beyond_the_window_are_not_buffered() {
    let mut neighbour = Neighbour::new(Direction::DOWN, Direction::UP);
    for first_id in (2..100_000).chain([u64::MAX - 1, u64::MAX]) {
        let entries = vec![Entry { kind: Some(seal(first_id)) }; 2];
        let delta = Delta { first_id, entries, ..Delta::default() };
        assert_eq!(neighbour.handle_entries(Moment::ZERO, delta).unwrap(), []);
    }
    assert!(neighbour.count() < 1024);
}

#[test]
fn damaged_data_is_refused_or_gives_a_bounded_number_of_entries() {
    let (rng, mut store) = (&mut Rng::new(1), DeltaStore::new(1000));
    let [mut host, _] = host_and_client(&mut store);
    for entry in (0..40).flat_map(|_| random_entries(rng, 0, 8)) {
        store.push(Moment::ZERO, entry);
    }
    let (delta, mut refused) = (host.transmit(Moment::ZERO, &mut store).remove(0), 0);
    for _ in 0..2000 {
        let mut packed = delta.packed.to_vec();
        packed[rng.below(delta.packed.len() as u64) as usize] = rng.bits() as u8;
        match unpack(Delta { packed: packed.into(), ..delta.clone() }, |run| run.id) {
            Ok(entries) => assert!(entries.len() <= limits::DELTA_BYTES + delta.entries.len()),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 50, "{refused}");
    let empty_values = Delta { packed: [4, 127, 0, 0].repeat(250).into(), ..Delta::default() };
    assert!(unpack(empty_values, |_| Some(1)).is_err());
}
