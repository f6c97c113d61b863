//! What is sent and received: selectors, the JSON API, remote read and its chunks.

pub mod api;
mod chunk;
pub mod failure;
pub mod remote_read;
pub mod selector;
pub mod series;
