//! Running the user's own `helm` and `kustomize`, and reading what they print.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_COMPLAINT: usize = 300;

static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a thread can be started")
});

/// A program on `PATH`. Relative entries do not count, since they would run a program from the repository.
pub fn find(name: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    let mut candidates = std::env::split_paths(&folders).map(|folder| folder.join(name));
    candidates.find(|path| path.is_absolute() && path.is_file())
}

/// A command that has no plug-in, cluster, credential or other program within reach.
pub fn isolated(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    // A version manager's shim needs its own variables, so the environment is not cleared.
    command
        .env("HELM_PLUGINS", home.join("no-plugins"))
        .env("KUSTOMIZE_PLUGIN_HOME", home.join("no-plugins"));
    command.env("KUBECONFIG", "/dev/null");
    command
}

/// What it printed, or its complaint.
pub fn run(command: Command) -> Result<String> {
    let name = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default()
        .display()
        .to_string();
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::null()).kill_on_drop(true);
    let output = RUNTIME
        .block_on(async { tokio::time::timeout(TIMEOUT, command.output()).await })
        .map_err(|_| anyhow!("{name} did not finish within {} s", TIMEOUT.as_secs()))?
        .with_context(|| format!("cannot run {name}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let complaint = said.split_once("Error: ").map_or(&*said, |parts| parts.1);
        let words: Vec<&str> = complaint
            .split("\n\n")
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect();
        bail!("{name} says: {:.LONGEST_COMPLAINT$}", words.join(" "));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// As Kubernetes reads it: of a key that is given twice, the last counts.
pub fn parse(text: &str) -> Option<Value> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
    };
    serde_saphyr::from_str_with_options(text, options).ok()
}

/// The objects in a program's output, apart from CRDs, which are large and hold no workload.
pub fn objects(output: &str) -> Vec<Value> {
    let documents = output
        .split("\n---\n")
        .filter(|text| !text.contains("\nkind: CustomResourceDefinition\n"));
    let items = |mut object: Value| match object.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![object],
    };
    documents
        .filter_map(parse)
        .flat_map(items)
        .filter(|object| object["kind"].is_string())
        .collect()
}
