//! GitOps trees: locate, edit, verify.

pub mod helm;
pub mod inspect;
pub mod kustomize;
pub mod object;
mod overlay;
pub mod patch;
pub mod path;
pub mod pod;
pub mod rewrite;
pub mod workspace;
pub mod yaml;
