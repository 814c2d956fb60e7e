//! The rules of `ball`, and of polls, tested as a studio would: with no sockets and no real time.

use hushnet::{AreaId, Axis, Check, DrawFrom, Game, Place, PlayerId, Poll, TestArea, Tick};
use hushnet_ball::{Ball, Command, Effect, Pad, Phase, QUIZ_POLL, SIDE_POLL};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

fn ball(setup: Value) -> TestArea<Ball> {
    TestArea::with_setup(&setup.to_string()).unwrap()
}

fn reports(area: &TestArea<Ball>) -> Vec<Value> {
    area.reports().iter().map(|report| report.parse().unwrap()).collect()
}

#[test]
fn a_finalist_who_runs_and_kicks_scores_and_the_result_names_them() {
    let mut area = ball(json!({"match_seconds": 3, "teams": ["A", "B"]}));
    let ada = area.join_with("ada", &json!({"team": 0}));
    area.hold(ada, Pad { stick: [1.0, 0.0].map(Axis::from_f32), kick: true });
    area.run(179);
    assert!(area.reports().is_empty() && area.game().phase() == Phase::Round(1));
    area.run(100);
    assert_eq!(area.effects()[0], Effect::Kick(ada));
    assert!(area.effects().contains(&Effect::Goal(0)));
    let result = json!({"type": "result", "teams": ["A", "B"], "score": [1, 0], "goals": {ada.to_string(): 1}, "audience": 0});
    assert_eq!(reports(&area), [result]);
}

#[test]
fn two_of_the_queue_get_a_turn_in_the_break_and_watch_on_after_it() {
    let mut area = ball(json!({"match_seconds": 2, "rounds": 2, "finalists": 4}));
    let guests = ["a", "b", "c", "d", "e"].map(|name| area.join(name));
    let with_place = |area: &TestArea<Ball>, place| {
        Vec::from_iter(guests.into_iter().filter(|&it| area.place(it) == place))
    };
    area.run(59);
    assert_eq!(with_place(&area, Place::Queued).len(), 5);
    area.run(60);
    let drawn = with_place(&area, Place::Seated);
    assert_eq!((area.game().phase(), drawn.len()), (Phase::Break(1), 2));
    area.run(28 * 60);
    assert_eq!(with_place(&area, Place::Seated), drawn);
    area.run(100);
    assert_eq!(
        with_place(&area, Place::Unseated("Your turn is over. Thanks for playing!".into())),
        drawn
    );
    assert_eq!(with_place(&area, Place::Queued).len(), 3);
}

#[test]
fn a_finalist_is_never_idled_out_and_a_guest_is() {
    let mut area = ball(json!({"finalists": 3}));
    let finalist = area.join_with("finalist", &json!({"team": 1}));
    let [idle, waiting] = ["idle", "waiting"].map(|name| area.join(name));
    area.run(10);
    assert_eq!([idle, waiting].map(|it| area.place(it)), [Place::Seated, Place::Queued]);
    area.run(35 * 60);
    assert_eq!(
        [finalist, idle, waiting].map(|it| area.place(it)),
        [Place::Seated, Place::Unseated(String::new()), Place::Seated]
    );
}

#[test]
fn nothing_that_a_client_holds_depends_on_a_sealed_polls_votes_until_it_closes() {
    let quiz = json!({"question": "?", "choices": ["a", "b"], "seconds": 2, "prizes": 3});
    let mut areas = [0, 1].map(|choice| {
        let mut area = ball(json!({"quiz": quiz}));
        for voter in 0..10 + choice {
            area.vote(area.watcher(&voter.to_string()), QUIZ_POLL, choice);
        }
        area.run(119);
        area
    });
    assert_eq!(areas[0].crowd(), areas[1].crowd());
    for area in &mut areas {
        area.run(60);
        area.operator_command(&Command::Answer(1));
        area.run(60);
    }
    assert_eq!(areas.each_ref().map(|area| area.crowd().votes(QUIZ_POLL)), [[10, 0], [0, 11]]);
    let prizes = |area| reports(area).iter().filter(|report| report["type"] == "prize").count();
    assert_eq!(areas.each_ref().map(prizes), [0, 3]);
}

#[test]
fn cheers_count_for_the_side_last_picked_and_pointers_fill_the_grid() {
    let mut area = ball(json!({}));
    let [ada, bob] = ["ada", "bob"].map(|name| area.watcher(name));
    for side in [0, 1, 1] {
        area.vote(ada, SIDE_POLL, side);
        area.cheer(ada, 0);
        area.cheer(bob, 0);
        area.run(60);
    }
    area.point(ada, Some([0.99, 0.0]));
    area.run(60);
    let crowd = area.crowd();
    assert_eq!((crowd.side_cheers(0, 0), crowd.side_cheers(1, 0), crowd.cheers(0)), (1, 2, 6));
    assert_eq!((crowd.votes(SIDE_POLL), area.counted_vote(ada, SIDE_POLL)), (&[0, 1][..], Some(1)));
    assert!(
        crowd.pointers().count() == 1
            && crowd.pointers().heat(15, 0) > 0
            && crowd.pointers().heat(0, 0) == 0
    );
}

/// Has 16 polls open, and draws one winner among the first one's voters at tick 60.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Raffle(Vec<PlayerId>);

impl Game for Raffle {
    const ID: &'static str = "raffle/1";
    type Input = Axis;
    type Command = ();
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self::default())
    }

    fn polls(&self) -> Vec<Poll> {
        (0..16).map(|id| Poll::new(id, 2)).collect()
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        if cx.number() == 60 {
            cx.draw(0, DrawFrom::AllVoters(0), 1).unwrap();
        }
        self.0.extend(cx.drawn().flat_map(|drawn| drawn.winners()));
    }
}

#[test]
fn sixteen_polls_count_at_once_and_each_voter_is_as_likely_to_win() {
    let mut wins = [0; 4];
    for seed in 0..400 {
        let mut area =
            TestArea::<Raffle>::create(&AreaId::default(), &Default::default(), seed).unwrap();
        let voters = ["a", "b", "c", "d"].map(|name| area.watcher(name));
        for (voter, poll) in voters.iter().flat_map(|&voter| (0..16).map(move |poll| (voter, poll)))
        {
            area.vote(voter, poll, 1);
        }
        area.run(100);
        assert!((0..16).all(|poll| area.crowd().votes(poll) == [0, 4]));
        wins[voters.iter().position(|&voter| area.game().0 == [voter]).unwrap()] += 1;
    }
    assert!(wins.iter().all(|wins| (70..130).contains(wins)), "{wins:?}");
}

#[test]
fn check_passes_ball_and_needs_no_tools() {
    Check::<Ball>::new().ticks(600).run().unwrap();
    Check::<Raffle>::without_tools().ticks(200).run().unwrap();
}
