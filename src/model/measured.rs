//! What follows from a container's measured phases. A profile and an advice file both hold those.

use super::profile::{Jvm, Startup, Steady};
use super::resources::Resources;

/// The share of CFS periods from which a boot, or steady state, counts as throttled.
pub const BOOT_THROTTLED: f64 = 0.25;
pub const STEADY_THROTTLED: f64 = 0.1;
/// A boot whose work takes less than this under its limit is not held up by it.
pub const NOTICEABLE_SECONDS: f64 = 5.0;
/// Under this, a boot cannot be timed, and is over before a resize could follow.
pub const SHORTEST_BOOT_SECONDS: f64 = 3.0;

/// A boot with more than this multiple of the typical work was busy with something else too.
const OUTLIER: f64 = 1.25;
/// Two scrapes at the usual 15 s.
const SAMPLES_LAG_SECONDS: f64 = 30.0;
/// A boot of over so many seconds fades into steady state, and takes this multiple of the work that is seen.
const LONG_BOOT: (f64, f64) = (150.0, 1.1);
/// A probe allows this multiple of the boot.
pub const PROBE_MARGIN: f64 = 1.25;

#[derive(Clone, Copy, Debug)]
pub struct Measured {
    pub startup: Option<Startup>,
    pub steady: Option<Steady>,
    pub jvm: Option<Jvm>,
    pub one_phase: bool,
    /// What the measured pods were created with.
    pub current: Resources,
}

impl Measured {
    pub fn boot_is_throttled(&self) -> bool {
        let Some(startup) = self.startup else {
            return false;
        };
        let limit = self.current.cpu_limit_cores;
        let limit_is_gone = limit.is_none() && self.current != Resources::default();
        let is_noticeable = startup
            .cpu_seconds
            .zip(limit)
            .is_none_or(|(work, limit)| work / limit >= NOTICEABLE_SECONDS);
        startup.throttled_ratio >= Some(BOOT_THROTTLED) && is_noticeable && !limit_is_gone
    }

    pub fn steady_is_throttled(&self) -> bool {
        self.steady
            .is_some_and(|steady| steady.throttled_ratio >= Some(STEADY_THROTTLED))
    }

    pub fn is_throttled(&self) -> bool {
        self.boot_is_throttled() || self.steady_is_throttled()
    }

    /// The CPU-seconds of the heaviest boot that ran to its end, outliers aside.
    pub fn boot_work(&self) -> Option<f64> {
        let startup = self.startup.filter(|_| !self.one_phase)?;
        let typical = startup.seconds.and(startup.cpu_seconds)?;
        let least = if startup.seconds > Some(LONG_BOOT.0) {
            LONG_BOOT.1
        } else {
            1.0
        };
        Some(startup.most_cpu_seconds.map_or(typical, |most| {
            most.clamp(least * typical, OUTLIER * typical)
        }))
    }

    /// How long a boot takes on a busy node, where it gets only its request.
    pub fn busy_boot_seconds(&self, request: Option<f64>) -> Option<f64> {
        let (work, startup) = (self.boot_work()?, self.startup?);
        let unhurried = if self.boot_is_throttled() {
            self.boot_seconds_under(None)
        } else {
            startup.slowest_seconds
        };
        Some(
            (work / request.filter(|cores| *cores > 0.0)?)
                .max(unhurried.unwrap_or(0.0))
                .ceil(),
        )
    }

    /// What a probe must allow such a boot.
    pub fn probe_seconds(&self, request: Option<f64>) -> Option<f64> {
        Some((PROBE_MARGIN * self.busy_boot_seconds(request)?).ceil())
    }

    /// The cores that a boot takes when nothing holds it back: its work over its unthrottled length.
    pub fn boot_cores(&self) -> Option<f64> {
        let startup = self.startup?;
        let unthrottled = if self.boot_is_throttled() {
            self.boot_seconds_under(None)
        } else {
            startup.seconds
        };
        Some(startup.cpu_seconds? / unthrottled?.max(SHORTEST_BOOT_SECONDS))
    }

    /// The same, where it was Ready a little before its samples settled: those show a boot's end a scrape or two late.
    /// That is taken to mean one core at most.
    pub fn cores_until_ready(&self) -> Option<f64> {
        let (startup, cores) = (self.startup?, self.boot_cores()?);
        let is_its_end = |ready: &f64| Some(ready + SAMPLES_LAG_SECONDS) >= startup.seconds;
        let ready = startup
            .ready_seconds
            .filter(is_its_end)
            .unwrap_or(f64::INFINITY);
        Some(cores.max((startup.cpu_seconds? / ready.max(SHORTEST_BOOT_SECONDS)).min(1.0)))
    }

    /// How long the boot would take under another limit. Only the time spent at the old limit shrinks.
    /// With no limit it is taken to get one core, or twice the old limit if that is more.
    pub fn boot_seconds_under(&self, limit: Option<f64>) -> Option<f64> {
        let startup = self.startup?;
        let (now, old) = (startup.seconds?, self.current.cpu_limit_cores?);
        let at_limit = (startup.cpu_seconds? / old).min(now);
        Some(now - at_limit + at_limit * old / limit.unwrap_or((2.0 * old).max(1.0)))
    }
}
