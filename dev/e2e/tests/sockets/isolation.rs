//! A problem in one area must not affect the other areas.

use std::{
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use hushnet::{AreaId, ErrorKind, Game, Peer, Server, Tick};
use hushnet_base::{Moment, StateMachine};
use hushnet_e2e::binary::Process;
use hushnet_runtime::{Supervisor, wait};
use serde::{Deserialize, Serialize};

use crate::{admin::Admin, cluster::prepare, eventually};

static IS_OVER: AtomicBool = AtomicBool::new(false);

/// Every area but `main` hangs at tick 30, until the test is over.
#[derive(Clone, Serialize, Deserialize)]
struct Hanging(bool);

impl Game for Hanging {
    const ID: &'static str = "hanging/1";
    type Input = ();
    type Command = ();
    type Message = ();
    type Effect = ();

    fn new(area: &AreaId) -> Option<Self> {
        Some(Self(*area != AreaId::default()))
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        while self.0 && cx.number() == 30 && !IS_OVER.load(Relaxed) {
            thread::sleep(Duration::from_millis(50));
        }
    }
}

#[test]
fn areas_that_hang_fail_and_hold_up_no_other() {
    // More areas hang than the network runtime has threads.
    let count = thread::available_parallelism().unwrap().get() + 2;
    let hung: Vec<AreaId> = (0..count).map(|n| format!("hung-{n}").parse().unwrap()).collect();
    let builder = Server::<Hanging>::builder().area(AreaId::default());
    let server =
        hung.iter().cloned().fold(builder, |builder, area| builder.area(area)).start().unwrap();
    for area in &hung {
        let failure = eventually(|| server.stats(area)?.failure);
        assert!(failure.contains("the game hangs"), "{failure}");
    }
    let main = server.stats(&AreaId::default()).unwrap();
    assert!(main.failure.is_none() && main.sealed_tick > 300, "{main:?}");
    assert!(Peer::<Hanging>::connect(server.url()).is_ok());
    let refusal = Peer::<Hanging>::connect(&server.url().with_area(hung[0].clone())).err().unwrap();
    assert_eq!(refusal.kind(), ErrorKind::Game);
    IS_OVER.store(true, Relaxed);
}

#[test]
fn more_rooms_than_open_files_are_safe_and_further_ones_are_refused() {
    let data = prepare();
    let script = r#"ulimit -n 128; exec "$0" serve --listen 127.0.0.1:0 --admin 127.0.0.1:0 --max-areas 161 --sleep-after 1h --data "$1""#;
    let mut command = Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_hushnet-under-test")]).arg(data.path());
    let mut server = Process::of(command.stdout(Stdio::null()).stderr(Stdio::null())).unwrap();
    eventually(|| data.path().join("url").exists().then_some(()));
    let admin = Admin::of(data.path());
    // Paused rooms take next to no time, so the test needs no fast machine.
    (0..160).for_each(|room| drop(admin.call(&format!("pause room-{room}"))));
    crate::errors::assert_fails(
        &format!("{} pause room-160", admin.0),
        1,
        "its limit of awake areas",
    );

    let tick = admin.call("command main \"Wave\"")["tick"].as_u64().unwrap();
    admin.await_row("areas", |area| area["name"] == "main" && area["tick"].as_u64() > Some(tick));
    assert_eq!(server.outcome().unwrap(), None);
}

/// Keeps the numbers that it is sent, and panics at a zero.
#[derive(Default)]
struct Collector(Vec<u32>);

impl StateMachine for Collector {
    type In = u32;
    type Out = ();

    fn handle(&mut self, _: Moment, number: u32) {
        assert_ne!(number, 0, "a zero");
        self.0.push(number);
    }

    fn poll_output(&mut self) -> Option<()> {
        None
    }
}

#[test]
fn inputs_that_their_sender_handles_stay_in_order_and_a_panic_stops_only_their_actor() {
    let (supervisor, mailbox, driver) = wait(async {
        let supervisor = Supervisor::new(100).await;
        let mailbox = supervisor.mailbox();
        let driver = supervisor.spawn(&mailbox, Collector::default(), drop).await;
        supervisor.start();
        (supervisor, mailbox, driver)
    });
    let send = mailbox.direct_address();
    for number in 1..=5000 {
        if number % 100 == 1 { mailbox.post(number) } else { send(number) }
    }
    eventually(|| driver.read(|it| (it.0.len() == 5000).then(|| assert!(it.0.is_sorted()))));
    send(0);
    assert!(eventually(|| supervisor.failure()).contains("a zero"));
}
