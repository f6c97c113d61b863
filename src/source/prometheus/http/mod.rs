//! Reaching a server: the connection, credentials, retries, and what this server can do.

pub mod abilities;
pub mod address;
pub mod client;
pub mod connection;
pub mod credentials;
pub mod discovery;
mod remote;
mod retry;
mod tls;
