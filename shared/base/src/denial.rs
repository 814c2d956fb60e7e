//! Why a server does not let a client in.

/// The cause of an error of the kind [`Denied`](crate::ErrorKind::Denied), for a screen that tells
/// the user what to do next.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Denial {
    /// The event needs a ticket, and the client has none.
    NoTicket,
    /// The ticket is malformed, or is not for this event.
    InvalidTicket,
    /// The ticket has expired.
    ExpiredTicket,
    /// The ticket is valid, but not for this area or for watching.
    NotAllowed,
    /// An operator has closed the client's links, and may have given a reason. It may come back.
    Kicked(String),
    /// An operator has banned the client, and may have given a reason.
    Banned(String),
}

impl Denial {
    /// The variant's name on the wire and in JavaScript, and the operator's reason.
    #[doc(hidden)]
    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::NoTicket => ("noTicket", ""),
            Self::InvalidTicket => ("invalidTicket", ""),
            Self::ExpiredTicket => ("expiredTicket", ""),
            Self::NotAllowed => ("notAllowed", ""),
            Self::Kicked(reason) => ("kicked", reason),
            Self::Banned(reason) => ("banned", reason),
        }
    }

    /// The inverse of [`parts`](Self::parts).
    pub(crate) fn from_parts(name: &str, reason: String) -> Option<Self> {
        use Denial::{Banned, ExpiredTicket, InvalidTicket, Kicked, NoTicket, NotAllowed};
        let all = [NoTicket, InvalidTicket, ExpiredTicket, NotAllowed];
        let mut all = all.into_iter().chain([Kicked(reason.clone()), Banned(reason)]);
        all.find(|denial| denial.parts().0 == name)
    }
}
