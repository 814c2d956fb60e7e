//! The settings that all peers of one mesh agree on.

use std::time::Duration;

use hushnet_base::{AreaId, InvalidSetting, limits};
use hushnet_proto::{self as proto, Lobby};

use crate::Rules;

/// The settings that every peer of one mesh must share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MeshRules {
    /// Identifies the mesh, and seeds the game's random generator.
    pub id: u64,
    /// The timing rules. A mesh does not use the prediction limit or the flush interval.
    pub rules: Rules,
    /// How long after its scheduled time a tick still accepts facts that other peers forward. After
    /// that the tick is final.
    pub grace: Duration,
    /// How many players may be seated at once.
    pub seats: usize,
    /// How long a disconnected player keeps its seat.
    pub seat_hold: Duration,
}

impl MeshRules {
    /// The default settings for the mesh with this id.
    pub fn new(id: u64) -> Self {
        let grace = Duration::from_millis(300);
        let seat_hold = Duration::from_secs(30);
        Self { id, rules: Rules::default(), grace, seats: 16, seat_hold }
    }

    /// Checks that every setting is within its range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let Rules { tick_rate, checkpoint_ticks, acceptance, .. } = self.rules;
        self.rules.validate()?;
        // Peers compare the hashes of a fixed number of checkpoints. With checkpoints too close
        // together, those would span less time than the delay between two neighbours.
        let checkpoints = tick_rate / 2..=tick_rate * 10;
        InvalidSetting::check("the ticks per checkpoint", checkpoint_ticks, checkpoints)?;
        InvalidSetting::check("the grace window", self.grace, acceptance..=Duration::from_secs(2))?;
        InvalidSetting::check("the number of seats", self.seats, 1..=limits::MESH_SEATS)?;
        let holds = Duration::ZERO..=Duration::from_secs(3600);
        InvalidSetting::check("the time that a seat is held", self.seat_hold, holds)
    }
}

impl From<MeshRules> for proto::MeshRules {
    fn from(mesh_rules: MeshRules) -> Self {
        Self {
            id: mesh_rules.id,
            rules: Some(mesh_rules.rules.into()),
            grace_ms: mesh_rules.grace.as_millis() as u32,
            seats: mesh_rules.seats as u32,
            seat_hold_ms: mesh_rules.seat_hold.as_millis() as u32,
        }
    }
}

impl TryFrom<proto::MeshRules> for MeshRules {
    type Error = InvalidSetting;

    fn try_from(wire: proto::MeshRules) -> Result<Self, InvalidSetting> {
        let mesh_rules = Self {
            id: wire.id,
            rules: wire.rules.unwrap_or_default().try_into()?,
            grace: Duration::from_millis(wire.grace_ms.into()),
            seats: wire.seats as usize,
            seat_hold: Duration::from_millis(wire.seat_hold_ms.into()),
        };
        mesh_rules.validate().map(|()| mesh_rules)
    }
}

/// Validates a lobby that was received from the network, and returns its rules and its area.
pub fn check_lobby(lobby: &Lobby) -> Result<(MeshRules, AreaId), String> {
    let mesh_rules =
        MeshRules::try_from(lobby.mesh_rules.unwrap_or_default()).map_err(|cause| cause.0)?;
    if lobby.admitted.len() > limits::NEIGHBOURS {
        return Err("a lobby has too many members".to_owned());
    }
    Ok((mesh_rules, lobby.area.parse::<AreaId>().map_err(|cause| cause.to_string())?))
}
