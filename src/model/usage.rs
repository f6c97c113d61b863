//! Sums over a window, and single intervals, for those who compare bootfit's advice with other things.

/// A container counts as young, whatever its boot, up to this age. `queries/rules.yaml` uses the same.
pub const YOUNG_AGE_SECONDS: f64 = 300.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Throttling {
    pub periods: f64,
    pub throttled: f64,
}

/// Arrays are by [`Resource`](super::resources::Resource), in core-seconds and byte-seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub requested: [f64; 2],
    pub used: [f64; 2],
    pub pod_seconds: f64,
    pub young: Throttling,
    pub old: Throttling,
    /// A bit for each part of the window that has data.
    pub covered: u128,
}

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub pod: usize,
    pub time: f64,
    pub seconds: f64,
    pub cpu: Option<f32>,
    pub memory_max: Option<f32>,
}

impl Throttling {
    pub fn add(&mut self, other: Self) {
        self.periods += other.periods;
        self.throttled += other.throttled;
    }

    /// `None` where there is no CPU limit, and so no series.
    pub fn ratio(self) -> Option<f64> {
        (self.periods >= 1.0)
            .then(|| super::stats::rounded((self.throttled / self.periods).clamp(0.0, 1.0), 4))
    }
}

impl Usage {
    pub fn plus(mut self, other: &Self) -> Self {
        for index in 0..2 {
            self.requested[index] += other.requested[index];
            self.used[index] += other.used[index];
        }
        self.pod_seconds += other.pod_seconds;
        self.young.add(other.young);
        self.old.add(other.old);
        self.covered |= other.covered;
        self
    }

    pub fn coverage(&self) -> f64 {
        f64::from(self.covered.count_ones()) / f64::from(u128::BITS)
    }
}
