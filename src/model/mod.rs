//! The types that stages hand to each other. Measurements are in cores, bytes and Unix seconds.

pub mod advice;
pub mod bound;
pub mod change;
pub mod exclusion;
pub mod finding;
pub mod glob;
pub mod inventory;
pub mod json;
pub mod kind;
pub mod measured;
pub mod node;
pub mod policy;
pub mod prices;
pub mod profile;
pub mod quantity;
pub mod resources;
pub mod runtime;
pub mod schedule;
pub mod settings;
pub mod shard;
pub mod stats;
pub mod survey;
pub mod time;
pub mod units;
pub mod usage;
