//! The manual, the help and the schemas, against the binary.

use std::collections::BTreeSet;

use crate::support::*;

fn pages() -> Vec<(String, String)> {
    let docs = std::fs::read_dir(repository("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let all = docs
        .chain([repository("README.md")])
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    all.map(|path| {
        (
            path.display().to_string(),
            std::fs::read_to_string(path).unwrap(),
        )
    })
    .collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn folder_with_sample_data() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    shell(
        &folder,
        &format!("cp -r {} .", repository("sample-data").display()),
    );
    folder
}

/// Runs a line as a reader would type it.
fn typed(folder: &tempfile::TempDir, line: &str) -> Ran {
    let script = format!(
        "bootfit() {{ '{BINARY}' \"$@\"; }}; {}",
        line.replace("cargo run --", "bootfit")
    );
    finish(
        std::process::Command::new("/bin/sh")
            .args(["-c", &script])
            .current_dir(folder)
            .env_clear(),
    )
}

#[test]
fn the_commands_in_the_docs_run() {
    let mut ran = 0;
    for (name, page) in pages() {
        let (folder, mut printed) = (folder_with_sample_data(), String::new());
        for line in blocks(&page, "sh")
            .flat_map(str::lines)
            .filter(|line| !line.is_empty() && !line.starts_with("cargo test"))
        {
            let result = typed(&folder, line);
            assert_eq!(
                result.status,
                i32::from(line.ends_with("# exits 1")),
                "{name}: {line}\n{}",
                result.stderr
            );
            printed += &(result.stdout + &result.stderr);
            ran += 1;
        }
        for line in ["text", "diff"]
            .into_iter()
            .flat_map(|language| blocks(&page, language))
            .flat_map(str::lines)
        {
            assert!(
                printed.contains(line),
                "{name} shows output that its commands do not print: {line}"
            );
        }
        if let Ok(chart) = std::fs::read(
            folder
                .path()
                .join("report/charts/shop_Deployment_checkout_tomcat_starts.svg"),
        ) {
            assert!(
                chart == std::fs::read(repository("docs/checkout-starts.svg")).unwrap(),
                "the README's chart is stale"
            );
        }
        // These need a server, so only their arguments are checked: a wrong one is reported before `--help` is reached.
        for line in blocks(&page, "console")
            .flat_map(str::lines)
            .filter_map(|line| line.strip_prefix("$ bootfit "))
        {
            let arguments = line.split(['#', '>']).next().unwrap();
            assert_eq!(
                typed(&folder, &format!("bootfit {arguments} --help")).status,
                0,
                "{name}: {line}"
            );
        }
        for block in blocks(&page, "toml") {
            std::fs::write(folder.path().join("shown.toml"), block).unwrap();
            bootfit_in(&folder, "schema config --config shown.toml").ok();
        }
    }
    assert!(ran >= 10, "only {ran} commands were found");
}

#[test]
fn links_lead_somewhere() {
    let link = regex::Regex::new(r"\]\(([^)#:]+)[)#]").unwrap();
    for (name, page) in pages() {
        for target in link.captures_iter(&page) {
            assert!(
                std::path::Path::new(&name)
                    .with_file_name(&target[1])
                    .exists(),
                "{name}: {}",
                &target[1]
            );
        }
    }
}

#[test]
fn each_finding_has_one_entry() {
    let schema = bootfit("schema analyze").json();
    let ids: BTreeSet<&str> = items(&schema["$defs"]["FindingId"]["enum"])
        .iter()
        .map(|id| id.as_str().unwrap())
        .collect();
    let page = std::fs::read_to_string(repository("docs/findings.md")).unwrap();
    let mut entries: Vec<&str> = page
        .lines()
        .filter_map(|line| line.strip_circumfix("## `", '`'))
        .collect();
    entries.sort();
    assert_eq!(entries, Vec::from_iter(ids));
}

#[test]
fn each_commands_help_has_an_example_that_runs() {
    let (folder, help, man) = (
        folder_with_sample_data(),
        bootfit("--help").ok(),
        bootfit("man").ok(),
    );
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands: Vec<&str> = listed
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect();
    assert_eq!(commands.len(), 15);
    for name in commands {
        let example = bootfit(&format!("{name} --help"))
            .ok()
            .split_once("Example:\n")
            .unwrap()
            .1
            .to_owned();
        match name {
            "controller" => typed(&folder, &example).fails(3, "found no kubeconfig"),
            _ => assert!(!typed(&folder, &example).ok().contains('\u{1b}')),
        }
        assert!(man.contains(&format!(".SH \"BOOTFIT {}\"", name.to_uppercase())));
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            bootfit(&format!("completions {shell}"))
                .ok()
                .contains("min-confidence")
        );
    }
}

#[test]
#[ignore = "needs check-jsonschema and man"]
fn outputs_and_configuration_fit_their_schemas() {
    let folder = folder_with_sample_data();
    let save = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    for command in [
        "analyze",
        "explain shop/search",
        "doctor",
        "patch sample-data",
        "report --window 20m",
        "audit sample-data",
        "backtest",
        "verify",
        "capacity",
        "review sample-data --base sample-data",
    ] {
        save(
            "schema.json",
            &bootfit(&format!("schema {}", command.split(' ').next().unwrap())).ok(),
        );
        save(
            "result.json",
            &bootfit_in(&folder, &format!("{command} --sample -o json")).ok(),
        );
        shell(
            &folder,
            "check-jsonschema --schemafile schema.json result.json",
        );
    }
    save("schema.json", &bootfit("schema config").ok());
    for block in pages().iter().flat_map(|(_, page)| blocks(page, "toml")) {
        save("shown.toml", block);
        shell(
            &folder,
            "check-jsonschema --schemafile schema.json shown.toml",
        );
    }
    save("bootfit.1", &bootfit("man").ok());
    assert!(
        shell(
            &folder,
            "man --warnings -l bootfit.1 2>warnings; test ! -s warnings"
        )
        .contains("--min-confidence")
    );
}

#[test]
fn no_two_modules_import_each_other() {
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let named = regex::Regex::new(r"crate::(\w+)").unwrap();
    let mut imports = std::collections::BTreeSet::new();
    for file in walkdir::WalkDir::new(&source)
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        let first = file
            .path()
            .strip_prefix(&source)
            .unwrap()
            .iter()
            .next()
            .unwrap();
        let module = first.to_str().unwrap().trim_suffix(".rs");
        for found in named.captures_iter(&std::fs::read_to_string(file.path()).unwrap()) {
            imports.insert((module.to_owned(), found[1].to_owned()));
        }
    }
    assert!(imports.contains(&("sizing".into(), "policy".into())));
    for (from, to) in imports.iter().filter(|(from, to)| from != to) {
        assert!(
            !imports.contains(&(to.clone(), from.clone())),
            "{from} and {to} import each other"
        );
    }
}
