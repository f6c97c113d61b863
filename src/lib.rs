//! Sizes Kubernetes containers for both of their phases: startup and steady state.

pub mod audit;
pub mod backtest;
pub mod capacity;
pub mod cli;
pub mod console;
pub mod controller;
pub mod files;
pub mod manifest;
pub mod model;
pub mod policy;
pub mod profile;
pub mod report;
pub mod review;
pub mod sizing;
pub mod source;
pub mod verify;
pub mod weekly;

/// Property tests that run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
