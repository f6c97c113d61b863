//! Every integration test, in one binary. Those marked `#[ignore]` need the programs that `.ci/run` installs.

mod admission;
mod analyze;
mod audit;
mod backends;
mod backtest;
mod controller;
mod corpus;
mod credentials;
mod discovery;
mod docs;
mod faults;
mod fleet;
mod install;
mod jvm;
mod layouts;
mod overlays;
mod patch;
mod recording;
mod report;
mod safety;
mod scenarios;
mod solver;
mod stand_ins;
mod support;
mod trees;
mod two_phase;
