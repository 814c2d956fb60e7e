//! Which of an area's parts gets which mail and which link, whatever runs them.

use hushnet_base::{InputSender, IoRequest, LinkId, NetEvent};
use hushnet_protocol::admission::{LinkPurpose, LinkRequest};

use super::{
    AreaEvent, AreaMessagesInput, AreaOutput, AuthorityInput, PlayerLinksInput, SequencerInput,
    SnapshotsInput,
};
use crate::relay::{self, FanoutInput};

/// The part that a link's events go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkRole {
    /// A player's link goes to the gate.
    Player,
    /// A watcher's or a relay's goes to the fan-out.
    Feed,
    /// One to or from another area goes to the office.
    Envelopes,
}

impl LinkRole {
    /// The role of a link that a host has admitted to an area.
    pub fn of(visit: &LinkRequest) -> Self {
        match visit.purpose {
            LinkPurpose::Play(_) => Self::Player,
            LinkPurpose::Post => Self::Envelopes,
            _ => Self::Feed,
        }
    }
}

/// The addresses of an area's parts, and of its host.
pub struct Router {
    /// The transport part.
    pub gate: InputSender<PlayerLinksInput>,
    /// The sync part.
    pub sequencer: InputSender<SequencerInput>,
    /// The rollback part.
    pub authority: InputSender<AuthorityInput>,
    /// The recovery part.
    pub snapshots: InputSender<SnapshotsInput>,
    /// The part that deals with other areas.
    pub area_messages: InputSender<AreaMessagesInput>,
    /// The part that serves the watchers.
    pub relay: InputSender<FanoutInput>,
    /// The host.
    pub host: InputSender<AreaEvent>,
}

impl Router {
    /// Delivers mail to its part, or returns it if it is for the driver.
    pub fn route(&self, mail: AreaOutput) -> Option<IoRequest> {
        match mail {
            AreaOutput::Gate(mail) => (self.gate)(mail),
            AreaOutput::Audience(watchers) => (self.gate)(PlayerLinksInput::Audience(watchers)),
            AreaOutput::Sequencer(mail) => (self.sequencer)(mail),
            AreaOutput::Authority(mail) => (self.authority)(mail),
            AreaOutput::CrowdInput(crowd_input) => {
                (self.authority)(AuthorityInput::CrowdInput(crowd_input))
            }
            AreaOutput::Snapshots(mail) => (self.snapshots)(mail),
            AreaOutput::AreaMessages(mail) => (self.area_messages)(mail),
            AreaOutput::Relay(mail) => (self.relay)(mail),
            AreaOutput::Host(news) => (self.host)(news),
            AreaOutput::Dial(link, address) => return Some(IoRequest::Dial(link, address)),
            AreaOutput::Net(action) => return Some(IoRequest::Net(action)),
            AreaOutput::Note(event) => return Some(IoRequest::Note(event)),
        }
        None
    }

    /// Hands a link that the host has admitted to the part that it is for.
    pub fn open(&self, link: LinkId, visit: LinkRequest) {
        match visit.purpose {
            LinkPurpose::Play(play) => {
                if !visit.rights.vote {
                    (self.relay)(FanoutInput::Mute(link));
                }
                (self.gate)(PlayerLinksInput::Opened(link, visit.client, play, visit.rights));
            }
            LinkPurpose::Post => (self.authority)(AuthorityInput::Opened(link)),
            _ => relay::open(&self.relay, link, visit),
        }
    }

    /// Passes on what has happened on a link.
    pub fn receive(&self, role: LinkRole, link: LinkId, event: NetEvent) {
        match role {
            LinkRole::Player => (self.gate)(PlayerLinksInput::Net(link, event)),
            LinkRole::Feed => (self.relay)(FanoutInput::Net(link, event)),
            LinkRole::Envelopes => (self.area_messages)(AreaMessagesInput::Net(link, event)),
        }
    }

    /// Passes on what has come of a dial. `None` says that it has succeeded.
    pub fn dialled(&self, link: LinkId, event: Option<NetEvent>) {
        (self.area_messages)(
            event.map_or(AreaMessagesInput::Dialled(link), |event| {
                AreaMessagesInput::Net(link, event)
            }),
        );
    }
}
