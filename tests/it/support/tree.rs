//! A GitOps tree in a temporary folder, with advice written by hand.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use bootfit::model::json::read_resources;
use bootfit::model::resources::Resources;
use serde_json::{Value, json};

use super::scenario::resources;
use super::{Ran, command, finish, shell};

/// The files are under `tree/`; the advice and `bootfit.toml` lie beside it.
pub struct Tree {
    folder: tempfile::TempDir,
    /// bootfit gets to see `helm` and `kustomize`.
    has_tools: bool,
}

/// High-confidence advice for `"Kind namespace/workload/container"`, with values as [`resources`] reads them.
pub fn advice(target: &str, current: &str, recommended: &str) -> Value {
    let [kind, namespace, workload, container] = target.split([' ', '/']).collect::<Vec<_>>()[..]
    else {
        panic!("{target}")
    };
    json!({
        "kind": kind, "namespace": namespace, "workload": workload, "container": container,
        "confidence": "high", "replicas": 1, "current": resources(current), "recommended": resources(recommended),
    })
}

pub fn merged(mut value: Value, patch: Value) -> Value {
    json_patch::merge(&mut value, &patch);
    value
}

/// Read by a parser that the editor does not use for its values.
pub fn documents(text: &str) -> Vec<Value> {
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_multiple_with_options(text.trim_start_matches('\u{feff}'), options).unwrap()
}

/// The resources of the first container with this name, wherever it is.
#[track_caller]
pub fn resources_of(objects: &[Value], container: &str) -> Resources {
    fn find<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
        match value {
            Value::Object(map) if value["name"] == name && map.contains_key("image") => {
                Some(&value["resources"])
            }
            Value::Object(map) => map.values().find_map(|inner| find(inner, name)),
            Value::Array(items) => items.iter().find_map(|inner| find(inner, name)),
            _ => None,
        }
    }
    read_resources(
        objects
            .iter()
            .find_map(|object| find(object, container))
            .expect(container),
    )
    .unwrap()
}

impl Tree {
    pub fn of<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let tree = Self {
            folder: tempfile::tempdir().unwrap(),
            has_tools: false,
        };
        files
            .into_iter()
            .for_each(|(name, text)| tree.write(name, text));
        tree
    }

    pub fn copy_of(folder: &Path) -> Self {
        let tree = Self::of([]);
        shell(
            tree.path(),
            &format!("cp -r --no-preserve=mode {} tree", folder.display()),
        );
        tree
    }

    pub fn with_tools(self) -> Self {
        Self {
            has_tools: true,
            ..self
        }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.path().join("tree").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join("tree").join(name)).unwrap()
    }

    pub fn objects(&self, name: &str) -> Vec<Value> {
        documents(&self.read(name))
    }

    /// Each file's name and text.
    pub fn files(&self) -> BTreeMap<String, String> {
        let root = self.path().join("tree");
        let entries = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
        let name = |entry: walkdir::DirEntry| {
            entry
                .path()
                .strip_prefix(&root)
                .unwrap()
                .display()
                .to_string()
        };
        entries
            .filter(|entry| entry.file_type().is_file())
            .map(name)
            .map(|name| (name.clone(), self.read(&name)))
            .collect()
    }

    pub fn run(&self, arguments: &str) -> Ran {
        let mut command = command(self.path(), arguments);
        command.envs(
            std::env::var_os("PATH")
                .filter(|_| self.has_tools)
                .map(|path| ("PATH", path)),
        );
        finish(&mut command)
    }

    /// `arguments` name the paths too.
    pub fn patch(&self, advised: &[Value], arguments: &str) -> Ran {
        fs::write(
            self.path().join("advice.json"),
            json!({"schema": 1, "containers": advised}).to_string(),
        )
        .unwrap();
        self.run(&format!("patch --advice advice.json {arguments}"))
    }

    /// Writes the advice, checks that a second run would change nothing, and gives the first run's report.
    #[track_caller]
    pub fn apply(&self, advised: &[Value], arguments: &str) -> Value {
        let report = self
            .patch(advised, &format!("{arguments} --write -o json"))
            .json();
        assert_eq!(
            self.patch(advised, &format!("{arguments} --check")).ok(),
            ""
        );
        report
    }

    /// The run exits with 3, gives this reason, and changes no file.
    #[track_caller]
    pub fn refuses(&self, advised: &[Value], arguments: &str, words: &str) -> Ran {
        let before = self.files();
        let ran = self.patch(advised, &format!("{arguments} --write"));
        let said = ran.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            ran.status == 3 && said.contains(words),
            "no {words:?} in {ran:?}"
        );
        assert_eq!(self.files(), before);
        ran
    }

    /// The objects that a command such as `kustomize build` prints.
    pub fn render(&self, command: &str) -> Vec<Value> {
        documents(&shell(self.path().join("tree"), command))
    }
}

/// A Deployment with one container, `app`. `rest` are further keys of that container, in flow style.
pub fn deployment(name: &str, values: &str, rest: &str) -> String {
    let block = bootfit::model::json::resources_block(&resources(values));
    let container = merged(
        json!({"name": "app", "image": "app:1", "resources": block}),
        documents(&format!("{{{rest}}}")).remove(0),
    );
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    serde_saphyr::to_string(
        &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}),
    )
    .unwrap()
}
