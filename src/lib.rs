//! Sizes Kubernetes containers for both of their phases: startup and steady state.

pub mod backtest;
pub mod cli;
pub mod controller;
pub mod files;
pub mod manifest;
pub mod model;
pub mod policy;
pub mod profile;
pub mod recommend;
pub mod report;
pub mod source;
pub mod weekly;

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed pipe.
fn say(line: std::fmt::Arguments) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{line}");
}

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
