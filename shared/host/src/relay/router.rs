//! A relay's admission policy, and the routing between the two state machines of a feed. The real
//! relay and the simulator share this code.

use hushnet_base::{CloseReason, InputSender, IoRequest, LinkId, NetEvent};
use hushnet_proto::CloseCode;
use hushnet_protocol::admission::{LinkPurpose, LinkRequest};

use super::{FanoutInput, UplinkInput};
use crate::relay::RelayOutput;

/// Decides whether a relay admits a link. A link that does not ask for a feed is redirected to
/// `upstream`.
pub fn admit(request: &LinkRequest, upstream: &str, is_draining: bool) -> Result<(), CloseReason> {
    match request.purpose {
        LinkPurpose::Watch(_) | LinkPurpose::Relay(_) if is_draining => {
            Err(CloseReason::new(CloseCode::Moved, "this relay is draining"))
        }
        LinkPurpose::Watch(_) | LinkPurpose::Relay(_) => Ok(()),
        _ => Err(CloseReason::moved(upstream)),
    }
}

/// Hands the link of a watcher or a relay to a fan-out.
pub fn open(fanout: &InputSender<FanoutInput>, link: LinkId, request: LinkRequest) {
    let (client, watch) = match request.purpose {
        LinkPurpose::Watch(watch) => (Some(request.client), watch),
        LinkPurpose::Relay(watch) => (None, watch),
        _ => unreachable!("only watchers and relays are admitted to a feed"),
    };
    if !request.rights.vote {
        fanout(FanoutInput::Mute(link));
    }
    fanout(FanoutInput::Opened(link, client, watch));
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
