//! The operator's calls of a [`Server`], for a program that embeds one.

use std::time::Duration;

use hushnet_base::{AreaId, Error, ErrorKind, PlayerId, parse_player_id};
use hushnet_proto::{
    AreaCall, BallotsQuery, CastBallot, ExpelRequest, Order, OrderReply, ReportIds, area_call,
    order::Kind,
};
use hushnet_runtime::wait;
use hushnet_sim::{Game, Setup};

use crate::Server;

/// The most reports that one call returns.
const REPORTS_PER_CALL: usize = 1000;

/// What a game has reported, and the backend has not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The same in every delivery of this report, and in that of no other.
    pub id: String,
    /// The area that made the report.
    pub area: String,
    /// The tick that made the report.
    pub tick: u64,
    /// The value that the game reported, as JSON.
    pub json: String,
}

/// These calls reach only this server. Each blocks until its change is durable.
impl<G: Game> Server<G> {
    fn order(&self, kind: Kind) -> Result<OrderReply, Error> {
        let order = Order { operator: "the program".to_owned(), kind: Some(kind) };
        let reply = wait(self.inner.node().node_state().clone().handle_order(order));
        let kind = if reply.invalid { ErrorKind::Invalid } else { ErrorKind::Unreachable };
        if reply.error.is_empty() { Ok(reply) } else { Err(Error::new(kind, reply.error)) }
    }

    fn call(&self, area: &AreaId, kind: area_call::Kind, key: &str) -> Result<OrderReply, Error> {
        let call = AreaCall { area: area.to_string(), kind: Some(kind), key: key.to_owned() };
        let elsewhere =
            || Error::new(ErrorKind::NoSuchArea, format!("this server does not host {area}"));
        Some(self.order(Kind::AreaCall(call))?).filter(|it| it.affected > 0).ok_or_else(elsewhere)
    }

    /// Creates an area. If it exists, the call succeeds only with the same setup.
    pub fn create_area(&self, area: &AreaId, setup: &Setup) -> Result<(), Error> {
        let json = String::from_utf8_lossy(&setup.json()).into_owned();
        let call = if setup.is_missing() {
            area_call::Kind::Snapshot(true)
        } else {
            area_call::Kind::Create(json)
        };
        self.call(area, call, "").map(drop)
    }

    /// Gives the game an operator's command, and returns the tick at which it applies. A repeat
    /// with the same `key` applies only once.
    pub fn command(
        &self,
        area: &AreaId,
        command: &G::Command,
        key: Option<&str>,
    ) -> Result<u64, Error> {
        let json = serde_json::to_string(command).map_err(|cause| {
            Error::new(ErrorKind::Invalid, format!("the command has no form in JSON: {cause}"))
        })?;
        let reply = self.call(area, area_call::Kind::Command(json), key.unwrap_or_default())?;
        Ok(reply.tick.unwrap_or_default())
    }

    /// Stops an area's clock.
    pub fn pause(&self, area: &AreaId) -> Result<(), Error> {
        self.call(area, area_call::Kind::Pause(true), "").map(drop)
    }

    /// Lets an area run after a countdown, which may be zero. This also ends a pause.
    pub fn start_in(&self, area: &AreaId, countdown: Duration) -> Result<(), Error> {
        let ms = countdown.as_millis().try_into().unwrap_or(u64::MAX);
        self.call(area, area_call::Kind::StartInMs(ms), "").map(drop)
    }

    /// Sets how far an area's watchers are kept behind its players.
    pub fn set_broadcast_delay(&self, area: &AreaId, delay: Duration) -> Result<(), Error> {
        let ms = delay.as_millis().try_into().unwrap_or(u32::MAX);
        self.call(area, area_call::Kind::BroadcastDelayMs(ms), "").map(drop)
    }

    /// The state of an area's last checkpoint, as JSON. The game's own part is under `game`.
    pub fn state(&self, area: &AreaId) -> Result<String, Error> {
        let reply = self.call(area, area_call::Kind::State(true), "")?;
        Ok(String::from_utf8_lossy(&reply.data).into_owned())
    }

    /// A file with an area's final state, its setup and its ballots.
    pub fn export(&self, area: &AreaId) -> Result<Vec<u8>, Error> {
        self.call(area, area_call::Kind::Export(true), "").map(|reply| reply.data.into())
    }

    /// Creates an area from such a file. It fails if the area exists.
    pub fn import(&self, area: &AreaId, file: Vec<u8>) -> Result<(), Error> {
        self.call(area, area_call::Kind::Import(file.into()), "").map(drop)
    }

    /// Each voter of a poll, and its choice.
    pub fn ballots(&self, area: &AreaId, poll: u64) -> Result<Vec<(PlayerId, u8)>, Error> {
        let all = BallotsQuery { poll, from: 0, limit: u32::MAX };
        let ballots = self.call(area, area_call::Kind::Ballots(all), "")?.ballots.into_iter();
        let read = |CastBallot { player, choice }| Some((parse_player_id(&player)?, choice as u8));
        Ok(ballots.filter_map(read).collect())
    }

    /// The oldest reports that are not acknowledged, up to 1,000.
    pub fn reports(&self) -> Result<Vec<Report>, Error> {
        let mut ids = self.order(Kind::ReportIds(true))?.report_ids;
        ids.truncate(REPORTS_PER_CALL);
        let reports = self.order(Kind::ReadReports(ReportIds { ids }))?.reports.into_iter();
        Ok(reports
            .map(|it| Report { id: it.id, area: it.area, tick: it.tick, json: it.json })
            .collect())
    }

    /// Removes a report from the outbox, once the program has stored it.
    pub fn acknowledge(&self, report: &Report) -> Result<(), Error> {
        self.order(Kind::AcknowledgeReports(ReportIds { ids: vec![report.id.clone()] })).map(drop)
    }

    /// Closes the links of a player's client, which does not reconnect by itself.
    pub fn kick(&self, player: PlayerId, reason: &str) -> Result<(), Error> {
        self.order(Kind::Kick(target(player, reason))).map(drop)
    }

    /// Closes the links of a player's client, and refuses its identity from now on.
    pub fn ban(&self, player: PlayerId, reason: &str) -> Result<(), Error> {
        self.order(Kind::Ban(target(player, reason))).map(drop)
    }

    /// Lifts a ban.
    pub fn unban(&self, player: PlayerId) -> Result<(), Error> {
        self.order(Kind::Unban(target(player, ""))).map(drop)
    }
}

fn target(player: PlayerId, reason: &str) -> ExpelRequest {
    ExpelRequest { identity: player.to_string(), subject: String::new(), reason: reason.to_owned() }
}
