//! Carries an area's mail between its actors and its links.

use std::{
    collections::HashMap,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use hushnet_actor::{Crew, Mailbox};
use hushnet_sync::{
    Closure, LinkId, NetAction, NetEvent,
    admission::Admitted,
    host::{GateMail, Mail, Run, SequencerMail, SnapshotsMail},
    relay::FanoutMail,
};
use hushnet_transport::{Link, Reader};
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

struct Line {
    link: Link,
    watching: bool,
}

pub(crate) struct Wiring {
    pub gate: Mailbox<GateMail>,
    pub sequencer: Mailbox<SequencerMail>,
    pub authority: Mailbox<Run>,
    pub snapshots: Mailbox<SnapshotsMail>,
    pub relay: Mailbox<FanoutMail>,
    /// The game's failure, and the signal that there is one.
    pub game_failure: OnceLock<String>,
    pub game_failed: CancellationToken,
    /// The open links, or the answer to all who come after the area has ended.
    lines: RwLock<Result<HashMap<LinkId, Line>, Closure>>,
    last_id: AtomicU64,
    /// What was sent to watchers who have gone.
    past_watcher_bytes: AtomicU64,
}

impl Wiring {
    pub fn new(crew: &Crew) -> Self {
        Self {
            gate: crew.mailbox(),
            sequencer: crew.mailbox(),
            authority: crew.mailbox(),
            snapshots: crew.mailbox(),
            relay: crew.mailbox(),
            game_failure: OnceLock::new(),
            game_failed: CancellationToken::new(),
            lines: RwLock::new(Ok(HashMap::new())),
            last_id: AtomicU64::new(0),
            past_watcher_bytes: AtomicU64::new(0),
        }
    }

    pub fn route(&self, mail: Mail) {
        match mail {
            Mail::Gate(mail) => self.gate.post(mail),
            Mail::Sequencer(mail) => self.sequencer.post(mail),
            Mail::Authority(run) => self.authority.post(run),
            Mail::Snapshots(mail) => self.snapshots.post(mail),
            Mail::Relay(mail) => self.relay.post(mail),
            Mail::Net(NetAction::Send(id, channel, message)) => {
                self.with_link(id, |link| link.send(channel, message));
            }
            Mail::Net(NetAction::Close(id, closure)) => {
                tracing::debug!(link = id.0, %closure, "closing a link");
                self.with_link(id, |link| link.close(&closure));
            }
            Mail::Failed(error) => {
                self.game_failure.get_or_init(|| error.to_string());
                self.game_failed.cancel();
            }
        }
    }

    fn with_link(&self, id: LinkId, act: impl FnOnce(&Link)) {
        if let Some(line) = self.lines.read().as_ref().ok().and_then(|lines| lines.get(&id)) {
            act(&line.link);
        }
    }

    /// Hands an admitted link to the gate or the relay, and feeds it its events until it ends.
    pub async fn serve(&self, link: Link, reader: Reader, admitted: Admitted) {
        let id = LinkId(self.last_id.fetch_add(1, Ordering::Relaxed));
        let watching = matches!(admitted, Admitted::Watch(_));
        match &mut *self.lines.write() {
            Ok(lines) => lines.insert(id, Line { link: link.clone(), watching }),
            Err(closure) => return link.close(closure),
        };
        match admitted {
            Admitted::Watch(watch) => self.relay.deliver(FanoutMail::Opened(id, watch)).await,
            Admitted::Play(client, play) => {
                self.gate.deliver(GateMail::Opened(id, client, play)).await
            }
        }
        reader.run(|event| self.report(id, watching, event)).await;
        if let Ok(lines) = &mut *self.lines.write() {
            lines.remove(&id);
            let bytes = if watching { link.bytes_sent() } else { 0 };
            self.past_watcher_bytes.fetch_add(bytes, Ordering::Relaxed);
        }
    }

    async fn report(&self, id: LinkId, watching: bool, event: NetEvent) {
        if watching {
            self.relay.deliver(FanoutMail::Net(id, event)).await;
        } else {
            self.gate.deliver(GateMail::Net(id, event)).await;
        }
    }

    /// The UDP payload that all watchers were sent, in bytes.
    pub fn watcher_bytes(&self) -> u64 {
        let lines = self.lines.read();
        let watchers = lines.iter().flat_map(HashMap::values).filter(|line| line.watching);
        let present: u64 = watchers.map(|line| line.link.bytes_sent()).sum();
        present + self.past_watcher_bytes.load(Ordering::Relaxed)
    }

    /// Ends all links, and refuses later ones for the same reason.
    pub fn end(&self, closure: Closure) {
        let lines = std::mem::replace(&mut *self.lines.write(), Err(closure.clone()));
        lines.iter().flat_map(HashMap::values).for_each(|line| line.link.close(&closure));
    }
}
