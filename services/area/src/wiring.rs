//! Carries an area's mail between its actors, its steward and its links.

use std::sync::{Arc, OnceLock};

use hushnet_actor::{Crew, Mailbox, runtime};
use hushnet_relay::serve_feed;
use hushnet_service::{Diary, Visitor};
use hushnet_sync::{
    admission::Admitted,
    cluster::{StewardMail, Tenure},
    host::{AuthorityMail, GateMail, Mail, OfficeMail, SequencerMail, SnapshotsMail},
    relay::FanoutMail,
};
use hushnet_transport::{Dialer, Dialled, Lines};
use tokio_util::sync::CancellationToken;

pub(crate) struct Wiring {
    pub gate: Mailbox<GateMail>,
    pub sequencer: Mailbox<SequencerMail>,
    pub authority: Mailbox<AuthorityMail>,
    pub snapshots: Mailbox<SnapshotsMail>,
    pub office: Mailbox<OfficeMail>,
    pub relay: Mailbox<FanoutMail>,
    steward: Arc<Mailbox<StewardMail>>,
    pub lines: Lines,
    /// What the game or the journal failed with, and the signal that one has.
    pub failure: OnceLock<String>,
    pub failed: CancellationToken,
    pub diary: Arc<Diary>,
    pub tenure: Tenure,
    dialer: Dialer,
}

impl Wiring {
    pub fn new(
        crew: &Crew,
        (tenure, steward): (Tenure, Arc<Mailbox<StewardMail>>),
        dialer: Dialer,
        diary: Arc<Diary>,
    ) -> Self {
        Self {
            gate: crew.mailbox(),
            sequencer: crew.mailbox(),
            authority: crew.mailbox(),
            snapshots: crew.mailbox(),
            office: crew.mailbox(),
            relay: crew.mailbox(),
            steward,
            lines: Lines::default(),
            failure: OnceLock::new(),
            failed: CancellationToken::new(),
            diary,
            tenure,
            dialer,
        }
    }

    pub fn route(self: &Arc<Self>, mail: Mail) {
        match mail {
            Mail::Gate(mail) => self.gate.post(mail),
            Mail::Sequencer(mail) => self.sequencer.post(mail),
            Mail::Authority(mail) => self.authority.post(mail),
            Mail::Voices(voices) => self.authority.post(AuthorityMail::Voices(voices)),
            Mail::Audience(watchers) => self.gate.post(GateMail::Audience(watchers)),
            Mail::Snapshots(mail) => self.snapshots.post(mail),
            Mail::Office(mail) => self.office.post(mail),
            Mail::Relay(mail) => self.relay.post(mail),
            Mail::Journal(ran) => self.tell_steward(|tenure| StewardMail::Ran(tenure, ran)),
            Mail::Finished(idle) => self.tell_steward(|tenure| StewardMail::Finished(tenure, idle)),
            Mail::Note(event) => self.diary.note(self.tenure.area.as_str(), *event),
            Mail::Net(action) => self.lines.act(action),
            Mail::Failed(error) => self.fail(&error),
            Mail::Dial(id, address) => {
                let (wiring, planned) = (self.clone(), self.lines.plan(id));
                runtime().spawn(async move {
                    let report = |news: Dialled| {
                        let net = |event| OfficeMail::Net(id, event);
                        wiring
                            .office
                            .deliver(news.into_event().map_or(OfficeMail::Dialled(id), net))
                    };
                    wiring.lines.dial((id, planned), &wiring.dialer, address, report).await;
                });
            }
        }
    }

    pub fn tell_steward(&self, mail: impl FnOnce(Tenure) -> StewardMail) {
        self.steward.post(mail(self.tenure.clone()));
    }

    pub fn fail(&self, cause: &impl ToString) {
        self.failure.get_or_init(|| cause.to_string());
        self.failed.cancel();
    }

    /// Hands a link to the part that it is for, and feeds that its events until it ends.
    pub async fn serve(&self, visitor: Visitor) {
        // The rarer kinds are boxed, so that a watcher's task needs no room for them.
        match visitor.visit.purpose {
            Admitted::Play(_) | Admitted::Post => Box::pin(self.serve_author(visitor)).await,
            _ => serve_feed(&self.lines, &self.relay, visitor).await,
        }
    }

    async fn serve_author(&self, Visitor { visit, link, reader, may_vote, .. }: Visitor) {
        let Some(id) = self.lines.accept(link, false) else { return };
        if let Admitted::Play(play) = visit.purpose {
            if !may_vote {
                self.relay.post(FanoutMail::Mute(id));
            }
            self.gate.deliver(GateMail::Opened(id, visit.client, play)).await;
            self.lines.run(id, reader, |event| self.gate.deliver(GateMail::Net(id, event))).await;
        } else {
            self.lines
                .run(id, reader, |event| self.office.deliver(OfficeMail::Net(id, event)))
                .await;
        }
    }
}
