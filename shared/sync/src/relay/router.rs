//! Whom a relay takes, and which of a feed's two parts gets which mail, whatever runs them.

use hushnet_proto::CloseCode;

use super::{FanoutMail, UplinkMail};
use crate::{
    Address, Closure, Io, LinkId, NetEvent,
    admission::{Admitted, Visit},
    host::Mail,
};

/// Judges a visit to a relay. Whoever is not here to watch is sent `upstream`.
pub fn admit(visit: &Visit, upstream: &str, is_draining: bool) -> Result<(), Closure> {
    match visit.purpose {
        Admitted::Watch(_) | Admitted::Relay(_) if is_draining => {
            Err(Closure::new(CloseCode::Moved, "this relay is draining"))
        }
        Admitted::Watch(_) | Admitted::Relay(_) => Ok(()),
        _ => Err(Closure::moved(upstream)),
    }
}

/// Hands the link of a watcher or a relay to a fan-out.
pub fn open(fanout: &Address<FanoutMail>, link: LinkId, visit: Visit) {
    let (client, watch) = match visit.purpose {
        Admitted::Watch(watch) => (Some(visit.client), watch),
        Admitted::Relay(watch) => (None, watch),
        _ => unreachable!("only these are admitted to a feed"),
    };
    if !visit.rights.vote {
        fanout(FanoutMail::Mute(link));
    }
    fanout(FanoutMail::Opened(link, client, watch));
}

/// The addresses of the parts of one area's feed on a relay.
pub struct Router {
    /// The part that serves the watchers.
    pub fanout: Address<FanoutMail>,
    /// The part that follows the source.
    pub uplink: Address<UplinkMail>,
}

impl Router {
    /// Delivers mail to its part, or returns it if it is for the driver.
    pub fn route(&self, mail: Mail) -> Option<Io> {
        match mail {
            Mail::Relay(mail) => (self.fanout)(mail),
            Mail::Voices(voices) => (self.uplink)(UplinkMail::Voices(voices)),
            Mail::Audience(watchers) => (self.uplink)(UplinkMail::Audience(watchers)),
            Mail::Dial(link, address) => return Some(Io::Dial(link, address)),
            Mail::Net(action) => return Some(Io::Net(action)),
            Mail::Note(event) => return Some(Io::Note(event)),
            other => unreachable!("a relay has no part for {other:?}"),
        }
        None
    }

    /// Passes on what has come of a dial. `None` says that it has succeeded.
    pub fn dialled(&self, link: LinkId, event: Option<NetEvent>) {
        (self.uplink)(
            event.map_or(UplinkMail::Dialled(link), |event| UplinkMail::Net(link, event)),
        );
    }
}
