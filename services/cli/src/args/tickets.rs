//! The flags that say which tokens are tickets.

use clap::{Args, builder::NonEmptyStringValueParser};
use hushnet_access::TicketPolicy;

/// What both the issuer and the verifier of a ticket must know.
#[derive(Args)]
pub(crate) struct TicketClaims {
    /// The claim `aud` of a ticket
    #[arg(long, value_name = "NAME", default_value = "hushnet", value_parser = NonEmptyStringValueParser::new(), help_heading = "Tickets")]
    ticket_audience: String,
    /// Its claim `iss` [default: none is needed]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new(), help_heading = "Tickets")]
    ticket_issuer: Option<String>,
}

#[derive(Args)]
pub(crate) struct TicketRules {
    #[command(flatten)]
    claims: TicketClaims,
    /// The areas of a ticket that has no claim `areas`, such as '*' [default: it is refused]
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Tickets")]
    default_ticket_areas: Vec<String>,
    /// The rights of a ticket that has no claim `can` [default: it is refused]
    #[arg(long, value_name = "RIGHT", value_delimiter = ',', value_parser = ["watch", "vote", "play"], help_heading = "Tickets")]
    default_ticket_rights: Vec<String>,
}

impl TicketClaims {
    pub fn policy(&self) -> TicketPolicy {
        let (audience, issuer) = (self.ticket_audience.clone(), self.ticket_issuer.clone());
        TicketPolicy { audience, issuer, ..TicketPolicy::default() }
    }
}

impl TicketRules {
    pub fn policy(&self) -> TicketPolicy {
        TicketPolicy {
            default_areas: self
                .default_ticket_areas
                .iter()
                .map(|name| name.trim().to_owned())
                .collect(),
            default_rights: self.default_ticket_rights.clone(),
            ..self.claims.policy()
        }
    }
}
