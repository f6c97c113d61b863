//! What a namespace admits. The recommender, the patcher and the audit all use this one model.

pub mod admission;
pub mod constraints;
