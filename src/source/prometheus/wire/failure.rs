//! Why a request failed, sorted by what to do about it.

use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Ask again later.
    #[error("{cause}")]
    Transient {
        cause: String,
        retry_after: Option<Duration>,
    },
    /// Ask for less at a time.
    #[error("{0}")]
    TooLarge(String),
    /// The server does not take a request of this shape.
    #[error("{0}")]
    Refused(String),
    /// The server has no such endpoint.
    #[error("{0}")]
    Absent(String),
    #[error("remote read sent chunks in encoding {0}, which bootfit does not decode")]
    UnknownEncoding(i32),
    #[error("{0}")]
    Fatal(String),
}

impl Failure {
    pub fn transient(cause: impl Into<String>) -> Self {
        Self::Transient {
            cause: cause.into(),
            retry_after: None,
        }
    }
}
