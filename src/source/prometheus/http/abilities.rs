//! What this server can do. Each limit is learnt once, and then planned for.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Default)]
pub struct Abilities {
    pub remote_read: Flag,
    /// Google refuses any parameter that Prometheus does not define, and takes `match[]` by GET only.
    pub strict: Flag,
    /// Google and Azure take one exact metric name in a selector.
    pub one_name_at_a_time: Flag,
    /// Azure takes no regular expression when it lists series.
    pub one_namespace_at_a_time: Flag,
    /// Azure, and Mimir if told to, list only the end of a long range, and do not say so.
    pub short_listings: Flag,
}

#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn set(&self, why: &str) {
        if !self.0.swap(true, Relaxed) {
            tracing::debug!("{why}");
        }
    }

    /// Whether it was set.
    pub fn clear(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}
