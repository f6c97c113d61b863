pub mod cluster;
pub mod proxy;
pub mod relabel;
pub mod scenario;
pub mod servers;
pub mod tree;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub const MI: f64 = 1024.0 * 1024.0;
pub const BINARY: &str = env!("CARGO_BIN_EXE_bootfit");

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn shared(path: &str) -> PathBuf {
    let path = repository("../shared").join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// A command that sees no settings, credentials or cluster but those that the test gives it.
pub fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command
        .current_dir(folder)
        .args(arguments.split_whitespace())
        .env_clear()
        .stdin(Stdio::null());
    command
        .env("HOME", folder)
        .env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn finish(command: &mut Command) -> Ran {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap_or(-1),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

pub fn bootfit_in(folder: impl AsRef<Path>, arguments: &str) -> Ran {
    finish(&mut command(folder.as_ref(), arguments))
}

pub fn bootfit(arguments: &str) -> Ran {
    bootfit_in(tempfile::tempdir().unwrap(), arguments)
}

/// Runs a shell line that must succeed, and gives its output.
pub fn shell(folder: impl AsRef<Path>, line: &str) -> String {
    finish(
        Command::new("bash")
            .args(["-euo", "pipefail", "-c", line])
            .current_dir(folder),
    )
    .ok()
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}\n{}", self.stderr, self.stdout);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// It printed no result, and one error that has these words.
    #[track_caller]
    pub fn fails(&self, status: i32, words: &str) {
        assert_eq!(
            (self.status, self.stdout.as_str()),
            (status, ""),
            "{}",
            self.stderr
        );
        assert!(
            self.stderr.contains(words),
            "no {words:?} in: {}",
            self.stderr
        );
        assert_eq!(
            self.stderr
                .lines()
                .filter(|line| line.starts_with("error"))
                .count(),
            1,
            "{}",
            self.stderr
        );
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array()
        .unwrap_or_else(|| panic!("not a list: {list}"))
}

/// `name` is `workload` or `workload/container`.
#[track_caller]
pub fn container<'a>(analysis: &'a Value, name: &str) -> &'a Value {
    let (workload, container) = name
        .split_once('/')
        .map_or((name, None), |(workload, container)| {
            (workload, Some(container))
        });
    let found: Vec<&Value> = items(&analysis["containers"])
        .iter()
        .filter(|row| {
            row["workload"] == workload && container.is_none_or(|name| row["container"] == name)
        })
        .collect();
    assert_eq!(found.len(), 1, "rows for {name}");
    found[0]
}

pub fn has_finding(row: &Value, id: &str) -> bool {
    items(&row["findings"])
        .iter()
        .any(|finding| finding["id"] == id)
}

/// The number at a dotted path, with bytes as Mi.
pub fn number(row: &Value, path: &str) -> Option<f64> {
    let value = path
        .split('.')
        .fold(row, |value, key| &value[key])
        .as_f64()?;
    Some(if path.ends_with("_bytes") {
        value / MI
    } else {
        value
    })
}

#[track_caller]
pub fn assert_between(row: &Value, path: &str, low: f64, high: f64) {
    let value = number(row, path);
    assert!(
        value.is_some_and(|value| low <= value && value <= high),
        "{} {path} is {value:?}, not {low} to {high}",
        row["workload"]
    );
}

/// Every advised value of two analyses is within `tolerance`, as a share, or within one millicore.
#[track_caller]
pub fn assert_same_advice(a: &Value, b: &Value, tolerance: f64) {
    assert_eq!(items(&a["containers"]).len(), items(&b["containers"]).len());
    for row in items(&a["containers"]) {
        let name = format!(
            "{}/{}",
            row["workload"].as_str().unwrap(),
            row["container"].as_str().unwrap()
        );
        for field in [
            "cpu_request_cores",
            "cpu_limit_cores",
            "memory_request_bytes",
            "memory_limit_bytes",
        ] {
            let [x, y] = [row, container(b, &name)].map(|row| number(&row["recommended"], field));
            let slack = if tolerance > 0.0 { 0.0011 } else { 0.0 };
            assert!(
                x == y
                    || x.zip(y)
                        .is_some_and(|(x, y)| (x - y).abs() <= (tolerance * x.max(y)).max(slack)),
                "{name} {field}: {x:?} against {y:?}"
            );
        }
    }
}

/// Property tests that run the same cases every time.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
