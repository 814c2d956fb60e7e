//! Hand-overs between two plaza areas that the test steps directly.

use hushnet_base::{PlayerId, player_id};
use hushnet_plaza::{Intent, Plaza};
use hushnet_sim::{
    BounceReason, Envelope, Fact, FactKind, FactOf, Game, MessageFact, NOBODY, Record, Timeline,
    World,
};

const ME: PlayerId = player_id(8);

fn world(area: &str) -> World<Plaza> {
    World::new(Plaza::new(&area.parse().unwrap()).unwrap(), 0, 60, 1)
}

fn walks(sequence: u64, x: i8) -> FactOf<Plaza> {
    Fact { player: ME, kind: FactKind::Input { sequence, value: Intent::Walk(x, 0) } }
}

fn message_fact(fact: MessageFact) -> FactOf<Plaza> {
    Fact { player: NOBODY, kind: FactKind::Message { order: 0, fact: fact.into() } }
}

fn step(world: &mut World<Plaza>, facts: &[FactOf<Plaza>]) -> bool {
    world.step(facts, &mut Record::default()).unwrap();
    world.game().avatars().contains_key(&ME)
}

/// A timeline in whose prediction the avatar has just crossed the right border.
fn crossing() -> Timeline<Plaza> {
    let mut timeline = Timeline::new(world("x0y0"), 60, vec![]);
    timeline.insert(0, Fact { player: ME, kind: FactKind::join("") });
    timeline.insert(0, walks(1, 1));
    while timeline.present().message_state().outbox().is_empty() {
        timeline.seal(timeline.head().saturating_sub(10));
        timeline.advance(timeline.head() + 1).unwrap();
    }
    timeline
}

fn arrival(outbox_of: &World<Plaza>, source: &str, refused: bool) -> FactOf<Plaza> {
    let envelope =
        Envelope { area: source.parse().unwrap(), ..outbox_of.message_state().outbox()[0].clone() };
    message_fact(MessageFact::Arrived { envelope, creation_id: 0, refused })
}

#[test]
fn a_player_who_crosses_during_a_rollback_exists_exactly_once() {
    let mut timeline = crossing();
    let head = timeline.head();
    let here = |world: &World<Plaza>| world.game().avatars().contains_key(&ME);
    assert!(
        !here(timeline.present()) && timeline.final_state().message_state().outbox().is_empty()
    );

    // Late facts show that the player stopped before the border, and then walked on.
    timeline.insert(head - 5, walks(2, 0));
    timeline.advance(head + 3).unwrap();
    assert!(here(timeline.present()) && timeline.present().message_state().outbox().is_empty());
    timeline.insert(head - 3, walks(3, 1));
    timeline.seal(head + 3);
    timeline.advance(head + 3).unwrap();
    let left = timeline.final_state();
    assert_eq!(
        (here(left), left.message_state().outbox().len(), left.message_state().outbox()[0].number),
        (false, 1, 1)
    );

    let mut next = world("x1y0");
    assert!(step(&mut next, &[arrival(left, "x0y0", false)]));
    assert!(step(&mut next, &[Fact { player: ME, kind: FactKind::join("") }]));
    assert_eq!(next.game().avatars()[&ME].crossings(), 1, "its join made no second avatar");
}

#[test]
fn a_traveller_bounces_off_a_full_area_and_off_one_that_does_not_exist() {
    let mut home = crossing().present().clone();
    assert!(step(
        &mut home.clone(),
        &[
            message_fact(MessageFact::Settled {
                number: 1,
                bounce: Some(BounceReason::NoSuchArea)
            }),
            walks(2, 0)
        ]
    ));

    let mut full = world("x1y0");
    assert!(!step(&mut full, &[arrival(&home, "x0y0", true)]));
    assert!(!step(
        &mut home,
        &[message_fact(MessageFact::Settled { number: 1, bounce: None }), walks(2, 0)]
    ));
    assert_eq!(home.message_state().whereabouts()[&ME], Some("x1y0".parse().unwrap()));
    assert!(step(&mut home, &[arrival(&full, "x1y0", false)]));
    // The player's old seat ends after its return, which must not remove the avatar.
    assert!(step(&mut home, &[Fact { player: ME, kind: FactKind::Depart }]));
    assert!(home.message_state().whereabouts().is_empty());
}
