//! Routes outputs and link events to an area's state machines. The real server and the simulator
//! share this code.

use hushnet_base::{InputSender, IoRequest, LinkId, NetEvent};
use hushnet_protocol::admission::{LinkPurpose, LinkRequest};

use super::{
    AreaEvent, AreaMessagesInput, AreaOutput, AuthorityInput, PlayerLinksInput, SequencerInput,
    SnapshotsInput,
};
use crate::relay::{self, FanoutInput};

/// The kind of a link, which decides the state machine that gets its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkRole {
    /// A player's link, handled by [`PlayerLinks`](super::PlayerLinks).
    Player,
    /// A watcher's or a relay's link, handled by the [`Fanout`](relay::Fanout).
    Feed,
    /// A link to or from another area, handled by [`AreaMessages`](super::AreaMessages).
    Envelopes,
}

impl LinkRole {
    /// The role of a link that a host has admitted to an area.
    pub fn of(request: &LinkRequest) -> Self {
        match request.purpose {
            LinkPurpose::Play(_) => Self::Player,
            LinkPurpose::Deliver => Self::Envelopes,
            _ => Self::Feed,
        }
    }
}

/// The senders for the inputs of an area's state machines, and of its host.
pub struct Router {
    /// Sends to [`PlayerLinks`](super::PlayerLinks).
    pub player_links: InputSender<PlayerLinksInput>,
    /// Sends to the [`Sequencer`](super::Sequencer).
    pub sequencer: InputSender<SequencerInput>,
    /// Sends to the [`Authority`](super::Authority).
    pub authority: InputSender<AuthorityInput>,
    /// Sends to [`Snapshots`](super::Snapshots).
    pub snapshots: InputSender<SnapshotsInput>,
    /// Sends to [`AreaMessages`](super::AreaMessages).
    pub area_messages: InputSender<AreaMessagesInput>,
    /// Sends to the [`Fanout`](relay::Fanout).
    pub relay: InputSender<FanoutInput>,
    /// Sends to the [`Host`](crate::server::Host).
    pub host: InputSender<AreaEvent>,
}

impl Router {
    /// Delivers an output to its state machine, or returns it if the driver must carry it out.
    pub fn route(&self, output: AreaOutput) -> Option<IoRequest> {
        match output {
            AreaOutput::PlayerLinks(input) => (self.player_links)(input),
            AreaOutput::Audience(watchers) => {
                (self.player_links)(PlayerLinksInput::Audience(watchers));
                (self.sequencer)(SequencerInput::Audience(watchers));
                (self.authority)(AuthorityInput::Audience(watchers));
            }
            AreaOutput::Sequencer(input) => (self.sequencer)(input),
            AreaOutput::Authority(input) => (self.authority)(input),
            AreaOutput::CrowdInput(crowd_input) => {
                (self.authority)(AuthorityInput::CrowdInput(crowd_input))
            }
            AreaOutput::Snapshots(input) => (self.snapshots)(input),
            AreaOutput::AreaMessages(input) => (self.area_messages)(input),
            AreaOutput::Relay(input) => (self.relay)(input),
            AreaOutput::Host(event) => (self.host)(event),
            AreaOutput::Dial(link, address) => return Some(IoRequest::Dial(link, address)),
            AreaOutput::Net(action) => return Some(IoRequest::Net(action)),
            AreaOutput::LogEvent(event) => return Some(IoRequest::LogEvent(event)),
        }
        None
    }

    /// Hands a link that the host has admitted to the state machine that serves it.
    pub fn open(&self, link: LinkId, request: LinkRequest) {
        match request.purpose {
            LinkPurpose::Play(play) => {
                relay::limit_votes(&self.relay, link, &request.rights);
                (self.player_links)(PlayerLinksInput::Opened(
                    link,
                    request.client,
                    play,
                    request.rights,
                ));
            }
            LinkPurpose::Deliver => (self.authority)(AuthorityInput::Opened(link)),
            _ => relay::open(&self.relay, link, request),
        }
    }

    /// Delivers an event of an admitted link.
    pub fn receive(&self, role: LinkRole, link: LinkId, event: NetEvent) {
        match role {
            LinkRole::Player => (self.player_links)(PlayerLinksInput::Net(link, event)),
            LinkRole::Feed => (self.relay)(FanoutInput::Net(link, event)),
            LinkRole::Envelopes => (self.area_messages)(AreaMessagesInput::Net(link, event)),
        }
    }

    /// Delivers an event of a link that the area dialled. `None` means that the dial has succeeded.
    pub fn dialled(&self, link: LinkId, event: Option<NetEvent>) {
        let input = match event {
            None => AreaMessagesInput::Dialled(link),
            Some(event) => AreaMessagesInput::Net(link, event),
        };
        (self.area_messages)(input);
    }
}
