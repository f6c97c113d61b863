//! The baseline for the benchmarks of `patch` and `audit`: parses each YAML file under a folder once, on one thread.

use anyhow::{Context, Result};
use bootfit::manifest::{workspace, yaml};

fn main() -> Result<()> {
    let folder = std::env::args_os()
        .nth(1)
        .context("usage: parse-once FOLDER")?;
    let mut files = 0;
    for path in workspace::walk(folder.as_ref()) {
        let path = path?;
        if path.extension().is_some_and(|end| end == "yaml") {
            yaml::parse(&std::fs::read_to_string(&path)?)
                .with_context(|| path.display().to_string())?;
            files += 1;
        }
    }
    println!("{files}");
    Ok(())
}
