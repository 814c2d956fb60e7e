//! Games whose types postcard cannot decode, and games that exceed a limit.

use std::{collections::BTreeMap, marker::PhantomData};

use hushnet::{
    AreaId, Check, ErrorKind, Event, Game, Peer, PlayerId, Poll, Server, Status, Tick, Tools,
};
use hushnet_protocol::codec::decode_fact;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::eventually;

/// What a type needs to be a game's state, input, command or message.
trait Value: Clone + Default + Eq + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Default + Eq + Serialize + DeserializeOwned + Send + Sync + 'static> Value for T {}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    #[default]
    Sword,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", content = "value")]
enum Adjacent {
    #[default]
    Sword,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    #[default]
    Sword,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Flat {
    #[serde(flatten)]
    rest: BTreeMap<String, u8>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Sparse {
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<u8>,
    kind: u8,
    amount: u32,
}

/// Counts commands, and comes to hold an `S` at tick 150. The other parameters are its input,
/// its command and its message.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Shop<S = (), I = (), C = (), M = ()> {
    item: Option<S>,
    commands: u32,
    types: PhantomData<(I, C, M)>,
}

impl<S: Value, I: Value, C: Value, M: Value> Game for Shop<S, I, C, M> {
    const ID: &'static str = "shop/1";
    type Input = I;
    type Command = C;
    type Message = M;
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self::default())
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        self.commands += cx.commands().count() as u32;
        if cx.number() == 150 {
            self.item = Some(S::default());
        }
    }
}

impl<S: Value, I: Value, C: Value, M: Value> Tools for Shop<S, I, C, M> {}

#[track_caller]
fn assert_names(error: impl ToString, words: &[&str]) {
    let text = error.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

#[test]
fn a_state_that_cannot_be_read_back_stops_the_area_and_is_not_stored() {
    let (data, area) = (tempfile::tempdir().unwrap(), AreaId::default());
    // The second start loads the journal of the first, and runs into the same checkpoint.
    for _ in 0..2 {
        let server = Server::<Shop<Tagged>>::builder().data(data.path()).start().unwrap();
        let failure = eventually(|| server.stats(&area)?.failure);
        assert_names(failure, &["tick 180", "::Tagged", "`#[serde(tag)]`", "Remove"]);
        server.shutdown().unwrap();

        let journals = hushnet_store::read_area(data.path(), &area).unwrap();
        let end = journals.last().unwrap().runs.last().unwrap().end;
        assert!(end < 180, "the journal goes on to tick {end}");
    }
}

#[test]
fn a_bad_input_or_command_is_refused_at_the_call_and_the_peer_plays_on() {
    type Picky = Shop<(), Option<Tagged>, Sparse>;
    let server = Server::<Picky>::builder().start().unwrap();
    for mut peer in
        [Peer::<Picky>::connect(server.url()), Peer::local().start()].map(Result::unwrap)
    {
        eventually(|| {
            (peer.frame(|_, _| Some(None)).unwrap().status() == Status::Playing).then_some(())
        });
        let error = peer.frame(|_, _| Some(Some(Tagged::Sword))).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert_names(error, &["the input", "::Tagged", "`#[serde(tag)]`"]);
        // The first does not decode, and the second decodes to another command.
        for (kind, amount) in [(9, 1), (0, 300)] {
            let command = Sparse { note: None, kind, amount };
            let error = peer.command(peer.player(), command).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert_names(error, &["the command", "::Sparse", "skip_serializing_if", "`note`"]);
        }

        peer.command(peer.player(), Sparse { note: Some(1), kind: 9, amount: 1 }).unwrap();
        eventually(|| {
            let frame = peer.frame(|_, _| Some(None)).unwrap();
            assert!(!frame.events().iter().any(|it| matches!(it, Event::Disconnected { .. })));
            (frame.state().commands == 1).then_some(())
        });
    }
    assert_eq!(server.stats(&AreaId::default()).unwrap().failure, None);
}

#[test]
fn a_command_that_decodes_but_cannot_be_passed_on_is_refused() {
    let fact = |bytes: &'static [u8]| {
        let command = hushnet_proto::Command { number: 1, value: bytes.into(), late_by: 0 };
        let kind = Some(hushnet_proto::fact::Kind::Command(command));
        decode_fact::<Shop<(), (), Sparse>>(&hushnet_proto::Fact { kind, ..Default::default() })
    };
    assert!(fact(&[1, 5, 9, 1]).is_ok());
    // These bytes spell out the `None` that the type's own encoding leaves out.
    assert_names(fact(&[0, 9, 1]).err().unwrap(), &["skip_serializing_if"]);
}

fn check_error<G: Tools>() -> hushnet::CheckError {
    Check::<G>::new().ticks(200).run().unwrap_err()
}

#[test]
fn check_names_each_attribute_in_a_state() {
    for (error, words) in [
        (check_error::<Shop<Tagged>>(), ["::Tagged", "`#[serde(tag)]`"]),
        (check_error::<Shop<Adjacent>>(), ["::Adjacent", "`#[serde(tag, content)]`"]),
        (check_error::<Shop<Untagged>>(), ["::Untagged", "`#[serde(untagged)]`"]),
        (check_error::<Shop<Flat>>(), ["::Flat", "`#[serde(flatten)]`"]),
        (check_error::<Shop<Sparse>>(), ["`note`", "`#[serde(skip_serializing_if)]`"]),
        (check_error::<Shop<serde_json::Value>>(), ["serde_json", "`deserialize_any`"]),
    ] {
        assert_eq!(error.tick(), Some(150), "{error}");
        assert_names(error, &words);
    }
}

#[test]
fn check_finds_a_type_that_no_player_has_sent() {
    assert_names(check_error::<Shop<(), Option<Untagged>>>(), &["Game::Input", "untagged"]);
    assert_names(check_error::<Shop<(), (), Tagged>>(), &["Game::Command", "serde(tag)"]);
    assert_names(check_error::<Shop<(), (), (), Sparse>>(), &["Game::Message", "`note`"]);
}

/// From tick 150 on, it has so many polls, choices in each, and areas of interest.
#[derive(Clone, Serialize, Deserialize)]
struct Fair<const POLLS: u64, const CHOICES: u8, const AREAS: usize> {
    is_open: bool,
}

impl<const POLLS: u64, const CHOICES: u8, const AREAS: usize> Game for Fair<POLLS, CHOICES, AREAS> {
    const ID: &'static str = "fair/1";
    type Input = ();
    type Command = ();
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self { is_open: false })
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        self.is_open = cx.number() >= 150;
    }

    fn polls(&self) -> Vec<Poll> {
        (0..POLLS).filter(|_| self.is_open).map(|id| Poll::new(id, CHOICES)).collect()
    }

    fn interest(&self, _: PlayerId) -> Vec<AreaId> {
        (0..AREAS).filter(|_| self.is_open).map(|n| format!("stall-{n}").parse().unwrap()).collect()
    }
}

impl<const POLLS: u64, const CHOICES: u8, const AREAS: usize> Tools
    for Fair<POLLS, CHOICES, AREAS>
{
}

#[test]
fn check_names_each_exceeded_limit() {
    Check::<Fair<16, 16, 8>>::new().ticks(200).run().unwrap();
    let error = check_error::<Fair<17, 17, 9>>();
    assert_eq!(error.tick(), Some(150));
    let limits = [
        "`Game::polls` returns 17 polls, and the limit is 16",
        "`Poll::new` is given 17 choices for poll 0, and the limit is 16",
        "`Game::interest` returns 9 areas, and the limit is 8",
    ];
    assert_names(error, &limits);
    assert_eq!(Poll::new(0, 17).choices(), 16);
}
