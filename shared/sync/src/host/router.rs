//! Which of an area's parts gets which mail and which link, whatever runs them.

use super::{AreaNews, AuthorityMail, GateMail, Mail, OfficeMail, SequencerMail, SnapshotsMail};
use crate::{
    Address, Io, LinkId, NetEvent,
    admission::{Admitted, Visit},
    relay::{self, FanoutMail},
};

/// The part that a link's events go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkRole {
    /// A player's link goes to the gate.
    Player,
    /// A watcher's or a relay's goes to the fan-out.
    Feed,
    /// One to or from another area goes to the office.
    Letters,
}

impl LinkRole {
    /// The role of a link that a host has admitted to an area.
    pub fn of(visit: &Visit) -> Self {
        match visit.purpose {
            Admitted::Play(_) => Self::Player,
            Admitted::Post => Self::Letters,
            _ => Self::Feed,
        }
    }
}

/// The addresses of an area's parts, and of its host.
pub struct Router {
    /// The transport part.
    pub gate: Address<GateMail>,
    /// The sync part.
    pub sequencer: Address<SequencerMail>,
    /// The rollback part.
    pub authority: Address<AuthorityMail>,
    /// The recovery part.
    pub snapshots: Address<SnapshotsMail>,
    /// The part that deals with other areas.
    pub office: Address<OfficeMail>,
    /// The part that serves the watchers.
    pub relay: Address<FanoutMail>,
    /// The host.
    pub host: Address<AreaNews>,
}

impl Router {
    /// Delivers mail to its part, or returns it if it is for the driver.
    pub fn route(&self, mail: Mail) -> Option<Io> {
        match mail {
            Mail::Gate(mail) => (self.gate)(mail),
            Mail::Audience(watchers) => (self.gate)(GateMail::Audience(watchers)),
            Mail::Sequencer(mail) => (self.sequencer)(mail),
            Mail::Authority(mail) => (self.authority)(mail),
            Mail::Voices(voices) => (self.authority)(AuthorityMail::Voices(voices)),
            Mail::Snapshots(mail) => (self.snapshots)(mail),
            Mail::Office(mail) => (self.office)(mail),
            Mail::Relay(mail) => (self.relay)(mail),
            Mail::Host(news) => (self.host)(news),
            Mail::Dial(link, address) => return Some(Io::Dial(link, address)),
            Mail::Net(action) => return Some(Io::Net(action)),
            Mail::Note(event) => return Some(Io::Note(event)),
        }
        None
    }

    /// Hands a link that the host has admitted to the part that it is for.
    pub fn open(&self, link: LinkId, visit: Visit) {
        match visit.purpose {
            Admitted::Play(play) => {
                if !visit.rights.vote {
                    (self.relay)(FanoutMail::Mute(link));
                }
                (self.gate)(GateMail::Opened(link, visit.client, play, visit.rights));
            }
            Admitted::Post => (self.authority)(AuthorityMail::Opened(link)),
            _ => relay::open(&self.relay, link, visit),
        }
    }

    /// Passes on what has happened on a link.
    pub fn receive(&self, role: LinkRole, link: LinkId, event: NetEvent) {
        match role {
            LinkRole::Player => (self.gate)(GateMail::Net(link, event)),
            LinkRole::Feed => (self.relay)(FanoutMail::Net(link, event)),
            LinkRole::Letters => (self.office)(OfficeMail::Net(link, event)),
        }
    }

    /// Passes on what has come of a dial. `None` says that it has succeeded.
    pub fn dialled(&self, link: LinkId, event: Option<NetEvent>) {
        (self.office)(
            event.map_or(OfficeMail::Dialled(link), |event| OfficeMail::Net(link, event)),
        );
    }
}
