//! One area on a relay: two actors, and the mail between them and their links.

use std::sync::Arc;

use hushnet_actor::{Crew, Mailbox, Station, runtime};
use hushnet_proto::AreaInfo;
use hushnet_service::{Diary, Visitor};
use hushnet_sim::AreaId;
use hushnet_sync::{
    Closure,
    admission::Admitted,
    host::Mail,
    relay::{Fanout, FanoutMail, Uplink, UplinkMail},
};
use hushnet_transport::{Dialer, Dialled, Lines};

/// Mail that may wait for a feed's actors.
pub(crate) const MAIL_LIMIT: usize = 2048;

/// Hands a watcher or a relay to a fan-out, and feeds that its events until it ends.
pub async fn serve_feed(lines: &Lines, fanout: &Mailbox<FanoutMail>, visitor: Visitor) {
    let (client, watch) = match visitor.visit.purpose {
        Admitted::Watch(watch) => (Some(visitor.visit.client), watch),
        Admitted::Relay(watch) => (None, watch),
        _ => unreachable!("only these are brought here"),
    };
    if let Some(id) = lines.accept(visitor.link, true) {
        if !visitor.may_vote {
            fanout.post(FanoutMail::Mute(id));
        }
        fanout.deliver(FanoutMail::Opened(id, client, watch)).await;
        lines.run(id, visitor.reader, |event| fanout.deliver(FanoutMail::Net(id, event))).await;
    }
}

pub(crate) struct Wiring {
    pub lines: Lines,
    pub fanout: Mailbox<FanoutMail>,
    uplink: Mailbox<UplinkMail>,
    dialer: Dialer,
    area: AreaId,
    diary: Arc<Diary>,
}

pub(crate) struct Feed {
    pub wiring: Arc<Wiring>,
    crew: Crew,
    uplink: Arc<Station<Uplink>>,
    fanout: Arc<Station<Fanout>>,
}

impl Feed {
    pub async fn start(
        uplink: Uplink,
        fanout: Fanout,
        dialer: Dialer,
        (area, diary): (AreaId, Arc<Diary>),
    ) -> Self {
        let crew = Crew::new(MAIL_LIMIT).await;
        let lines = Lines::default();
        let wiring = Arc::new(Wiring {
            lines,
            fanout: crew.mailbox(),
            uplink: crew.mailbox(),
            dialer,
            area,
            diary,
        });
        let (down, up) = (wiring.clone(), wiring.clone());
        let fanout = crew.hire(&wiring.fanout, fanout, move |mail| down.route(mail)).await;
        let uplink = crew.hire(&wiring.uplink, uplink, move |mail| up.route(mail)).await;
        crew.start();
        Self { wiring, crew, uplink, fanout }
    }

    pub fn describe(&self) -> AreaInfo {
        let mut area = AreaInfo { name: self.wiring.area.to_string(), ..AreaInfo::default() };
        self.fanout.read(|fanout| fanout.describe(&mut area));
        area
    }

    /// Waits until the host refuses this area for good, or an actor fails.
    pub async fn refusal(&self) -> Closure {
        let refused = self.uplink.until(|uplink| uplink.refusal().cloned());
        self.crew.stopped().run_until_cancelled(refused).await.unwrap_or_else(|| {
            tracing::error!(failure = self.crew.failure(), "a feed has stopped");
            Closure::new(hushnet_proto::CloseCode::Unavailable, "the relay's feed has stopped")
        })
    }
}

impl Wiring {
    fn route(self: &Arc<Self>, mail: Mail) {
        match mail {
            Mail::Relay(mail) => self.fanout.post(mail),
            Mail::Voices(voices) => self.uplink.post(UplinkMail::Voices(voices)),
            Mail::Audience(watchers) => self.uplink.post(UplinkMail::Audience(watchers)),
            Mail::Note(event) => self.diary.note(self.area.as_str(), *event),
            Mail::Net(action) => self.lines.act(action),
            Mail::Dial(id, address) => {
                let (wiring, planned) = (self.clone(), self.lines.plan(id));
                runtime().spawn(async move {
                    let report = |news: Dialled| {
                        let net = |event| UplinkMail::Net(id, event);
                        wiring
                            .uplink
                            .deliver(news.into_event().map_or(UplinkMail::Dialled(id), net))
                    };
                    wiring.lines.dial((id, planned), &wiring.dialer, address, report).await;
                });
            }
            other => unreachable!("a relay has no part for {other:?}"),
        }
    }
}
