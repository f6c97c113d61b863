//! What to ask: which namespaces and pods there are, a scan in steps, and raw samples where something happened.

pub mod batches;
mod clusters;
mod ends;
mod events;
pub mod fetch;
mod follow_up;
mod gather;
pub mod labels;
pub mod layout;
pub mod nodes;
pub mod queries;
pub mod survey;
