//! What a namespace admits, and the audit. The recommender, the patcher and the audit all use this one model.

pub mod admission;
pub mod audit;
pub mod constraints;
pub mod engines;
pub mod headroom;
pub mod inventory;
