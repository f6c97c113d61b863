//! GitOps trees: locate, edit, verify.

pub mod helm;

pub mod kustomize;
pub mod object;
mod overlay;
pub mod patch;
pub mod path;
pub mod pod;
pub mod transaction;
pub mod workspace;
pub mod yaml;
