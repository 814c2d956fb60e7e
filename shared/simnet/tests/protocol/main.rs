//! The protocol on virtual time. Every test is seeded, and none reads a clock.

mod admission;
mod arcade;
mod audience;
mod borders;
mod cluster;
mod corrections;
mod crowd;
mod fact_log;
mod hosted;
mod hostile;
mod judges;
mod laziness;
mod losses;
mod mesh;
mod operators;
mod properties;
mod recovery;
mod rollback;
mod seats;
mod segments;
mod shows;
mod travel;
mod travel_game;
