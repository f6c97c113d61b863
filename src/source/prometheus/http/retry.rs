//! Few requests at once, each tried again while that can help.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use crate::source::prometheus::wire::failure::Failure;

/// With the back-off, about 25 seconds.
pub const ATTEMPTS: u32 = 9;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(100);

pub struct Pace {
    permits: Semaphore,
    timeout: Duration,
    created: Instant,
    last_success: Mutex<Option<Instant>>,
    quickest: Mutex<Duration>,
}

impl Pace {
    pub fn new(connections: usize, timeout: Duration) -> Self {
        Self {
            permits: Semaphore::new(connections),
            timeout,
            created: Instant::now(),
            last_success: Mutex::new(None),
            quickest: Mutex::new(Duration::MAX),
        }
    }

    /// The time of the quickest request so far.
    pub fn round_trip(&self) -> Duration {
        *self.quickest.lock().expect("no holder panics")
    }

    /// Keeps its connection's permit while it waits, so that backing off lightens the load.
    pub async fn retrying<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        attempts: u32,
        attempt: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let _permit = self.permits.acquire().await;
        let mut tries = 0;
        loop {
            tries += 1;
            let began = Instant::now();
            let failure = match attempt().await {
                Ok(answer) => {
                    *self.last_success.lock().expect("no holder panics") = Some(Instant::now());
                    let mut quickest = self.quickest.lock().expect("no holder panics");
                    *quickest = began.elapsed().min(*quickest);
                    return Ok(answer);
                }
                Err(failure) => failure,
            };
            let Failure::Transient { retry_after, .. } = failure else {
                return Err(failure);
            };
            // A server that has never answered is more likely a wrong URL than a busy one.
            let attempts = if self.last_success().is_some() || retry_after.is_some() {
                attempts
            } else {
                4
            };
            let pause = retry_after
                .unwrap_or_default()
                .max(Duration::from_millis(50 << tries));
            if tries >= attempts || pause > LONGEST_RETRY_AFTER || self.has_gone_silent() {
                return Err(failure);
            }
            tracing::debug!("trying again in {pause:.1?}: {failure}");
            tokio::time::sleep(pause).await;
        }
    }

    fn last_success(&self) -> Option<Instant> {
        *self.last_success.lock().expect("no holder panics")
    }

    /// Nothing has worked for longer than one timeout and a half, so a second timeout ends the run.
    pub fn has_gone_silent(&self) -> bool {
        self.last_success().unwrap_or(self.created).elapsed() > self.timeout.mul_f64(1.5)
    }
}
