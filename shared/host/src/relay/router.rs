//! A relay's admission policy, and the routing between the two state machines of a feed. The real
//! relay and the simulator share this code.

use hushnet_base::{CloseReason, InputSender, IoRequest, LinkId, NetEvent};
use hushnet_proto::CloseCode;
use hushnet_protocol::admission::{LinkPurpose, LinkRequest, Rights};

use super::{FanoutInput, UplinkInput, VoteLimit};
use crate::relay::RelayOutput;

/// Decides whether a relay admits a link. A link that does not ask for a feed is redirected to
/// `upstream`, which is one or more addresses with commas between them.
pub fn admit(request: &LinkRequest, upstream: &str, is_draining: bool) -> Result<(), CloseReason> {
    match request.purpose {
        LinkPurpose::Watch(_) | LinkPurpose::Relay(_) if is_draining => {
            Err(CloseReason::new(CloseCode::Moved, "this relay is draining"))
        }
        _ if request.purpose.is_for_fanout() => Ok(()),
        _ => {
            let first = upstream.split(',').next().unwrap_or_default();
            Err(CloseReason::moved_to(first, upstream))
        }
    }
}

/// Tells a fan-out how a link's cheers and votes are limited, if they are.
pub(crate) fn limit_votes(fanout: &InputSender<FanoutInput>, link: LinkId, rights: &Rights) {
    if !rights.vote || rights.network != 0 {
        fanout(FanoutInput::Limit(
            link,
            VoteLimit { is_muted: !rights.vote, network: rights.network },
        ));
    }
}

/// Hands a link to a fan-out. Its purpose must be one that a fan-out serves.
pub fn open(fanout: &InputSender<FanoutInput>, link: LinkId, request: LinkRequest) {
    limit_votes(fanout, link, &request.rights);
    fanout(match request.purpose {
        LinkPurpose::Watch(watch) => FanoutInput::Opened(link, Some(request.client), watch),
        LinkPurpose::Relay(watch) => FanoutInput::Opened(link, None, watch),
        LinkPurpose::Voices(voices) => FanoutInput::Voices(link, request.client, voices),
        LinkPurpose::Fetch(object) => FanoutInput::Fetch(link, request.game, object),
        _ => unreachable!("no other link is admitted to a feed"),
    });
}

/// The senders for the inputs of the two state machines that serve one area on a relay.
pub struct Router {
    /// Sends to the [`Fanout`](super::Fanout).
    pub fanout: InputSender<FanoutInput>,
    /// Sends to the [`Uplink`](super::Uplink).
    pub uplink: InputSender<UplinkInput>,
}

impl Router {
    /// Delivers an output to its state machine, or returns it if the driver must carry it out.
    pub fn route(&self, output: RelayOutput) -> Option<IoRequest> {
        match output {
            RelayOutput::Fanout(input) => (self.fanout)(input),
            RelayOutput::CrowdInput(crowd_input) => {
                (self.uplink)(UplinkInput::CrowdInput(crowd_input))
            }
            RelayOutput::Audience(watchers) => (self.uplink)(UplinkInput::Audience(watchers)),
            RelayOutput::Dial(link, address) => return Some(IoRequest::Dial(link, address)),
            RelayOutput::Net(action) => return Some(IoRequest::Net(action)),
            RelayOutput::LogEvent(event) => return Some(IoRequest::LogEvent(event)),
        }
        None
    }

    /// Delivers an event of the link that the uplink dialled. `None` means that the dial has
    /// succeeded.
    pub fn dialled(&self, link: LinkId, event: Option<NetEvent>) {
        let input = match event {
            None => UplinkInput::Dialled(link),
            Some(event) => UplinkInput::Net(link, event),
        };
        (self.uplink)(input);
    }
}
