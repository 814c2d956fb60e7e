//! Games with one flaw each, under `check` and under a real desync.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::SystemTime,
};

use hushnet::{
    AreaId, Check, CheckError, Event, Game, Inputs, Peer, PlayerId, Server, Tick, Tools,
};
use hushnet_base::player_id;
use hushnet_sim::{Fact, FactKind, Record, World};
use hushnet_store::bundles;
use hushnet_tools::Whose;
use serde::{Deserialize, Serialize};

use crate::{
    PATIENCE, eventually,
    lobbies::{at_once, begin},
    process::start,
};

const NONE: u8 = 0;
const MAP_IN_STATE: u8 = 1;
const MAP_IN_TICK: u8 = 2;
const CLOCK: u8 = 3;
const SKIPPED: u8 = 4;
const SHARED: u8 = 5;
const PANIC: u8 = 6;
const GLITCH: u8 = 7;
const STRUCK: u8 = 8;

/// A game whose flaw first has an effect at tick 500.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Flawed<const FLAW: u8> {
    pulled: i64,
    leaned: i64,
    cells: Vec<Cellar>,
    names: HashMap<(u8, u8), u8>,
    #[serde(skip)]
    age: u64,
    shared: Arc<AtomicU32>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cellar {
    stock: u64,
}

static RUNS: AtomicU32 = AtomicU32::new(0);
/// A corruption that the next tick to run adds to its state, in whichever peer runs it.
static STRIKE: AtomicU32 = AtomicU32::new(0);

impl<const FLAW: u8> Game for Flawed<FLAW> {
    const ID: &'static str = "flawed/1";
    type Input = i8;
    type Command = ();
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self { cells: vec![Cellar::default(); 3], ..Self::default() })
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        for player in cx.players() {
            self.pulled += i64::from(cx.query(player, |stick| *stick));
            self.leaned += i64::from(cx.query(player, |stick| *stick > 100));
        }
        self.age += 1;
        let many = || (0..20).map(|n| ((n, n), n)).collect::<HashMap<_, _>>();
        match FLAW {
            STRUCK => self.cells[2].stock += u64::from(STRIKE.swap(0, Relaxed)),
            _ if cx.number() != 500 => {}
            MAP_IN_STATE => self.names = many(),
            MAP_IN_TICK => {
                self.cells[2].stock = many().values().fold(0, |sum, &n| sum * 3 + u64::from(n))
            }
            CLOCK => self.cells[2].stock = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs(),
            SKIPPED => self.cells[2].stock = self.age,
            SHARED => _ = self.shared.fetch_add(1, Relaxed),
            PANIC => panic!("oh no"),
            // The host runs it first, and the one client second.
            GLITCH => self.cells[2].stock += u64::from(RUNS.fetch_add(1, Relaxed) == 1),
            _ => {}
        }
    }
}

impl<const FLAW: u8> Tools for Flawed<FLAW> {}

fn check<const FLAW: u8>() -> CheckError {
    Check::<Flawed<FLAW>>::new().ticks(600).run().unwrap_err()
}

#[test]
fn check_names_the_tick_and_the_field() {
    for (error, field, cause) in [
        (check::<MAP_IN_STATE>(), "game.names", "in the order"),
        (check::<MAP_IN_TICK>(), "game.cells[2].stock", "HashMap"),
        (check::<CLOCK>(), "game.cells[2].stock", "differs"),
        (
            check::<SKIPPED>(),
            "game.cells[2].stock",
            "is 1 instead of 501: an instance that is restored",
        ),
    ] {
        assert_eq!((error.tick(), &*error.differences()[0].field), (Some(500), field), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    // Data that clones share also changes the states from before the tick.
    let shared = check::<SHARED>();
    assert!(
        shared.differences()[0].field == "game.shared" && shared.to_string().contains("rolls back"),
        "{shared}"
    );
    assert_eq!(check::<PANIC>().to_string(), "the game panicked at tick 500: oh no");
}

#[test]
fn the_profile_points_out_a_query_of_a_raw_axis() {
    let checked = Check::<Flawed<NONE>>::new().inputs(Inputs::Generated).run().unwrap();
    let [raw, decided] = &checked.queries[..] else { panic!("{checked:?}") };
    assert!(
        raw.site.contains("checking.rs:") && raw.is_sensitive() && !decided.is_sensitive(),
        "{checked:?}"
    );
    assert!(
        raw.runs > 10_000 && raw.runs == decided.runs && raw.late_inputs == raw.answers_changed,
        "{checked:?}"
    );
    assert!(raw.rollbacks_caused > 100 && raw.rollbacks_avoided == 0, "{checked:?}");
    assert!(raw.rollbacks_caused + decided.rollbacks_caused <= checked.rollbacks);
}

#[test]
fn check_passes_on_both_games() {
    let arcade = start("check --json --inputs bots --ticks 1200").json();
    let avoided = arcade["queries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|query| query["rollbacks_avoided"].as_u64());
    assert!(arcade["passed"] == true && avoided.max().flatten() > Some(500), "{arcade}");
    for game in ["arcade", "plaza"] {
        assert!(
            start(&format!("check --game {game}"))
                .text()
                .contains("is deterministic over 3600 ticks")
        );
    }
}

#[test]
fn the_lowest_tick_rate_needs_no_other_setting() {
    type Sound = Flawed<NONE>;
    Check::<Sound>::new().tick_rate(5).ticks(50).run().unwrap();
    assert_eq!(Peer::<Sound>::local().tick_rate(5).start().unwrap().tick_rate(), 5);
    let server = Server::<Sound>::builder().tick_rate(5).start().unwrap();
    assert_eq!(Peer::<Sound>::connect(server.url()).unwrap().tick_rate(), 5);
    let too_rare = Server::<Sound>::builder().checkpoint_ticks(60).tick_rate(5).start();
    assert!(too_rare.err().unwrap().to_string().contains("ticks per checkpoint is 60"));
}

#[test]
fn a_player_is_the_same_text_in_json_and_in_a_printed_state() {
    let (player, text) = (player_id(0xf000_0000_0000_0001), "f000000000000001");
    assert_eq!(serde_json::to_value(player).unwrap(), text);
    assert_eq!(serde_json::from_value::<PlayerId>(text.into()).unwrap(), player);
    for wrong in ["f1", "+000000000000001"] {
        let error = serde_json::from_value::<PlayerId>(wrong.into()).unwrap_err();
        assert!(error.to_string().contains("16 hexadecimal digits"), "{error}");
    }
    let mut world = World::new(hushnet_arcade::Yard::default(), 0, 60, 1);
    let join = Fact { player, kind: FactKind::join(String::new()) };
    world.step(&[join], &mut Record::default()).unwrap();
    let state = hushnet_protocol::state_json(&world).unwrap()["game"].to_string();
    assert!(state.contains(text), "{state}");
}

fn bundled<G: Game>(events: &[Event<G>]) -> Option<PathBuf> {
    events.iter().find_map(|event| match event {
        Event::Bundled { file, .. } => Some(file.clone().unwrap()),
        _ => None,
    })
}

#[test]
fn a_field_that_is_altered_on_one_client_shows_in_its_bundle() {
    type Glitch = Flawed<GLITCH>;
    let folder = tempfile::tempdir().unwrap();
    let server = Server::<Glitch>::builder().tick_rate(120).checkpoint_ticks(60).start().unwrap();
    let mut peer =
        Peer::<Glitch>::builder(server.url()).desync_bundles(folder.path()).connect().unwrap();
    let file = eventually(|| bundled(peer.frame(|_, _| None).unwrap().events()));
    let verified = peer.stats().checkpoints_verified;
    eventually(|| (peer.stats().checkpoints_verified > verified + 3).then_some(()));
    assert_eq!(peer.stats().recoveries, 1);
    drop((peer, server));

    let bundle = bundles::read(&file, Glitch::ID).unwrap();
    // When no replay is available, the host's own state is used for the comparison.
    let unreplayable = hushnet_proto::Bundle { their_hash: Some(0), ..bundle.clone() };
    for (bundle, verdict) in [(bundle.clone(), Whose::Theirs), (unreplayable, Whose::Neither)] {
        let finding = hushnet_tools::explain::<Glitch>(bundle).unwrap();
        assert_eq!(
            (finding.agreed_tick, finding.first_bad_tick, finding.replay_gives),
            (480, 540, verdict)
        );
        let fields: Vec<_> = finding.differences.iter().map(ToString::to_string).collect();
        assert!(
            fields == ["game.cells[2].stock is 1 instead of 0"]
                || finding.compared_tick.is_none() && verdict == Whose::Neither,
            "{fields:?}"
        );
    }
    (1..16)
        .for_each(|number| fs::write(folder.path().join(format!("{number}.desync")), "").unwrap());
    assert!(
        bundles::save(folder.path(), &bundle)
            .unwrap_err()
            .to_string()
            .contains("at most 16 bundles")
    );
}

#[test]
fn a_peer_in_a_mesh_saves_a_bundle_when_it_is_corrected() {
    type Struck = Flawed<STRUCK>;
    let (folder, server) =
        (tempfile::tempdir().unwrap(), Server::<Struck>::builder().start().unwrap());
    let [mut left, mut right] = ["left", "right"].map(|name| {
        let builder = Peer::<Struck>::builder(server.url()).name(name).connect_timeout(PATIENCE);
        builder.desync_bundles(folder.path()).lobby().unwrap()
    });
    left.host(&at_once()).unwrap();
    right.join(left.handle()).unwrap();
    let (mut peers, mut next_strike) = (begin(vec![left, right]), 120);
    let file = eventually(|| {
        // A rollback may undo the corruption, so repeat it.
        if peers[0].stats().final_tick >= next_strike {
            STRIKE.store(1, Relaxed);
            next_strike += 600;
        }
        peers.iter_mut().find_map(|peer| bundled(peer.frame(|_, _| Some(0)).unwrap().events()))
    });
    drop(peers);
    STRIKE.store(0, Relaxed);
    let finding =
        hushnet_tools::explain::<Struck>(bundles::read(&file, Struck::ID).unwrap()).unwrap();
    let fields: Vec<_> = finding.differences.iter().map(|difference| &difference.field).collect();
    assert_eq!(fields, ["game.cells[2].stock"]);
    assert_ne!(finding.replay_gives, Whose::Neither);
}
