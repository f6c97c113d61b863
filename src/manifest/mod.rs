//! GitOps trees: locate, edit, verify.

pub mod helm;

pub mod environment;
pub mod jvm;
pub mod kustomize;
pub mod object;
mod overlay;
pub mod patch;
pub mod path;
pub mod pod;
pub mod program;
pub mod transaction;
pub mod workspace;
pub mod yaml;
