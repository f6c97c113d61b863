//! Every integration test, in one binary. Those marked `#[ignore]` need the programs that `.ci/run` installs.

mod analyze;
mod backends;
mod faults;
mod fleet;
mod recording;
mod scenarios;
mod support;
