//! The types that stages hand to each other. Units are cores, bytes and Unix seconds throughout.

pub mod advice;
pub mod finding;
pub mod inventory;
pub mod json;
pub mod policy;
pub mod profile;
pub mod quantity;
pub mod resources;
pub mod schedule;
pub mod settings;
pub mod shard;
pub mod stats;
pub mod survey;
pub mod time;
pub mod usage;
