//! Whom a relay takes, and which of a feed's two parts gets which mail, whatever runs them.

use hushnet_base::{CloseReason, InputSender, IoRequest, LinkId, NetEvent};
use hushnet_proto::CloseCode;
use hushnet_protocol::admission::{LinkPurpose, LinkRequest};

use super::{FanoutInput, UplinkInput};
use crate::relay::RelayOutput;

/// Judges a visit to a relay. Whoever is not here to watch is sent `upstream`.
pub fn admit(visit: &LinkRequest, upstream: &str, is_draining: bool) -> Result<(), CloseReason> {
    match visit.purpose {
        LinkPurpose::Watch(_) | LinkPurpose::Relay(_) if is_draining => {
            Err(CloseReason::new(CloseCode::Moved, "this relay is draining"))
        }
        LinkPurpose::Watch(_) | LinkPurpose::Relay(_) => Ok(()),
        _ => Err(CloseReason::moved(upstream)),
    }
}

/// Hands the link of a watcher or a relay to a fan-out.
pub fn open(fanout: &InputSender<FanoutInput>, link: LinkId, visit: LinkRequest) {
    let (client, watch) = match visit.purpose {
        LinkPurpose::Watch(watch) => (Some(visit.client), watch),
        LinkPurpose::Relay(watch) => (None, watch),
        _ => unreachable!("only these are admitted to a feed"),
    };
    if !visit.rights.vote {
        fanout(FanoutInput::Mute(link));
    }
    fanout(FanoutInput::Opened(link, client, watch));
}

/// The addresses of the parts of one area's feed on a relay.
pub struct Router {
    /// The part that serves the watchers.
    pub fanout: InputSender<FanoutInput>,
    /// The part that follows the source.
    pub uplink: InputSender<UplinkInput>,
}

impl Router {
    /// Delivers mail to its part, or returns it if it is for the driver.
    pub fn route(&self, mail: RelayOutput) -> Option<IoRequest> {
        match mail {
            RelayOutput::Fanout(mail) => (self.fanout)(mail),
            RelayOutput::CrowdInput(crowd_input) => {
                (self.uplink)(UplinkInput::CrowdInput(crowd_input))
            }
            RelayOutput::Audience(watchers) => (self.uplink)(UplinkInput::Audience(watchers)),
            RelayOutput::Dial(link, address) => return Some(IoRequest::Dial(link, address)),
            RelayOutput::Net(action) => return Some(IoRequest::Net(action)),
            RelayOutput::Note(event) => return Some(IoRequest::Note(event)),
        }
        None
    }

    /// Passes on what has come of a dial. `None` says that it has succeeded.
    pub fn dialled(&self, link: LinkId, event: Option<NetEvent>) {
        (self.uplink)(
            event.map_or(UplinkInput::Dialled(link), |event| UplinkInput::Net(link, event)),
        );
    }
}
