//! What a namespace admits. Advice, `patch`, the audit and the controller all use this one model.

pub mod admission;

pub mod constraints;
pub mod engines;

pub mod inventory;
