//! GitOps trees: locate, edit, verify.

mod difference;
pub mod environment;
pub mod helm;
pub mod jvm;
pub mod kustomize;
pub mod object;
mod overlay;
pub mod patch;
pub mod path;
pub mod pod;
pub mod program;
pub mod proof;
pub mod tool;
pub mod transaction;
mod variables;
pub mod workspace;
pub mod yaml;
