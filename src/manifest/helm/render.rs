//! One run of `helm template`, on a copy of the chart that is made of links.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::charts::{self, ChartName, Charts, Listed, StandIn};
use super::release::{Release, merge};
use crate::files::Scratch;
use crate::manifest::object::Object;
use crate::manifest::path::Path as Keys;
use crate::manifest::tool;
use crate::manifest::workspace::Workspace;
use crate::model::json::{list, text, word};

/// Stands for a namespace that the tree does not name.
pub const ANY_NAMESPACE: &str = "bootfit-any";
const MAX_SUBCHART_DEPTH: usize = 8;
/// Helm runs the deepest template first, before any other can change the values.
const OWN_TEMPLATES: &str = "templates/bootfit/z/z/z/z/z/z/z/z/z/z/z/z";
const VALUES_TEMPLATE: &str = "# bootfit-values {{ toJson .Values }}\nkind: BootfitValues\n";
const MISSING_KIND: &str = "BootfitMissingChart";
/// Charts fail, or leave objects out, unless the cluster has these.
const COMMON_APIS: &str = "monitoring.coreos.com/v1,monitoring.coreos.com/v1/ServiceMonitor,monitoring.coreos.com/v1/PodMonitor,\
monitoring.coreos.com/v1/PrometheusRule,autoscaling/v2/HorizontalPodAutoscaler,autoscaling.k8s.io/v1,\
autoscaling.k8s.io/v1/VerticalPodAutoscaler,keda.sh/v1alpha1,cert-manager.io/v1,gateway.networking.k8s.io/v1,\
gateway.networking.k8s.io/v1/HTTPRoute,networking.k8s.io/v1/Ingress,policy/v1/PodDisruptionBudget";

pub struct Helm {
    program: Option<PathBuf>,
    charts: Charts,
    scratch: OnceLock<Result<Scratch, String>>,
}

/// The values for one run.
#[derive(Clone, PartialEq)]
pub struct Input {
    /// In place of the chart's `values.yaml`.
    pub defaults: Option<Value>,
    pub values: Value,
}

#[derive(Default)]
pub struct Output {
    pub objects: Vec<Value>,
    /// What the templates saw: the release's values over the defaults of every chart.
    pub values: Value,
    pub stand_ins: Vec<StandIn>,
    /// How to get each subchart that is turned on and not at hand.
    pub missing: Vec<String>,
}

impl Input {
    pub fn of(release: &Release, workspace: &Workspace, objects: &[Object]) -> Self {
        let mut input = Self {
            defaults: None,
            values: json!({}),
        };
        for layer in &release.layers {
            match (layer.is_charts_own, layer.is_read_only) {
                (true, true) => {}
                (true, false) => input.defaults = Some(layer.all(workspace, objects)),
                (false, _) => merge(&mut input.values, layer.all(workspace, objects)),
            }
        }
        input
    }
}

struct Copier<'a> {
    helm: &'a Helm,
    program: &'a Path,
    scratch: &'a Path,
    keeps_schemas: bool,
    stand_ins: Vec<StandIn>,
    missing: Vec<String>,
}

impl Helm {
    pub fn new(charts: Charts) -> Self {
        Self {
            program: tool::find("helm"),
            charts,
            scratch: OnceLock::new(),
        }
    }

    /// With `checks_schemas`, values that a chart's schema refuses are an error.
    pub fn render(&self, release: &Release, input: &Input, checks_schemas: bool) -> Result<Output> {
        let program = self
            .program
            .as_ref()
            .context("helm is not on PATH: install it, so that the chart can be asked")?;
        let scratch = self
            .scratch
            .get_or_init(|| Scratch::new().map_err(|error| format!("{error:#}")));
        let scratch = scratch.as_ref().map_err(|error| anyhow!("{error}"))?.path();
        let (source, stand_in) = self
            .charts
            .find(&release.chart, program, scratch)
            .map_err(|reason| anyhow!(reason))?;
        let folder = tempfile::tempdir_in(scratch)?;
        let (chart, values) = (
            folder.path().join("chart"),
            folder.path().join("values.json"),
        );
        let stand_ins = Vec::from_iter(stand_in);
        let mut copier = Copier {
            helm: self,
            program,
            scratch,
            keeps_schemas: checks_schemas,
            stand_ins,
            missing: Vec::new(),
        };
        copier.copy(&source, &chart, input.defaults.as_ref(), &Keys::default())?;
        std::fs::create_dir_all(chart.join(OWN_TEMPLATES))?;
        std::fs::write(
            chart.join(OWN_TEMPLATES).join("values.yaml"),
            VALUES_TEMPLATE,
        )?;
        std::fs::write(&values, input.values.to_string())?;

        let mut command = tool::isolated(program, scratch);
        command
            .args([
                "template",
                "--skip-tests",
                "--api-versions",
                COMMON_APIS,
                "--values",
            ])
            .arg(&values);
        command.arg(format!(
            "--namespace={}",
            release.namespace.as_deref().unwrap_or(ANY_NAMESPACE)
        ));
        command
            .args(&release.parameters)
            .args(["--", &release.name])
            .arg(&chart);
        let printed = tool::run(command).map_err(|error| match copier.missing.first() {
            Some(missing) => anyhow!("{missing}"),
            None => anyhow!(
                "the chart {} does not render: {}",
                release.chart.name,
                error
                    .to_string()
                    .replace(&*folder.path().to_string_lossy(), "")
            ),
        })?;

        let (before, rest) = printed
            .split_once("# bootfit-values ")
            .context("the chart's values were not rendered: is it a library?")?;
        let (values, after) = rest.split_once('\n').unwrap_or((rest, ""));
        let mut objects = tool::objects(&format!("{before}{after}"));
        objects.retain(|object| object["kind"] != "BootfitValues");
        let stubs = objects.extract_if(.., |object| object["kind"] == MISSING_KIND);
        let missing = stubs
            .filter_map(|stub| {
                copier
                    .missing
                    .get(stub["index"].as_u64()? as usize)
                    .cloned()
            })
            .collect();
        Ok(Output {
            objects,
            values: serde_json::from_str(values)?,
            stand_ins: copier.stand_ins,
            missing,
        })
    }
}

impl Copier<'_> {
    /// Links to the chart's files, with its dependencies in place.
    fn copy(
        &mut self,
        source: &Path,
        copy: &Path,
        defaults: Option<&Value>,
        scope: &Keys,
    ) -> Result<()> {
        ensure!(
            scope.0.len() <= MAX_SUBCHART_DEPTH,
            "its subcharts nest over {MAX_SUBCHART_DEPTH} deep: look for a cycle"
        );
        std::fs::create_dir_all(copy.join("templates"))?;
        if let Some(defaults) = defaults {
            std::fs::write(copy.join("values.yaml"), defaults.to_string())?;
        }
        self.copy_dependencies(source, copy, scope)?;
        let in_templates = std::fs::read_dir(source.join("templates"))
            .into_iter()
            .flatten();
        for entry in std::fs::read_dir(source)?.chain(in_templates) {
            let path = entry?.path();
            let name = path.strip_prefix(source)?;
            let is_wanted = match name.to_str().unwrap_or_default() {
                "charts" | ".git" | "requirements.yaml" | "templates/bootfit" => false,
                // Helm downloads what a schema refers to.
                "values.schema.json" => self.keeps_schemas && !refers_to_a_url(&path),
                _ => true,
            };
            if is_wanted && path.exists() && !copy.join(name).exists() {
                symlink(&path, copy.join(name))?;
            }
        }
        Ok(())
    }

    fn copy_dependencies(&mut self, source: &Path, copy: &Path, scope: &Keys) -> Result<()> {
        let (vendored, wanted) = (
            Listed::under(&source.join("charts")),
            charts::dependencies(source),
        );
        let charts = &self.helm.charts;
        let mut manifest = charts::manifest(source);
        let target = |name: &str| {
            copy.join("charts")
                .join(format!("chart-{}", crate::files::safe_name(&[name])))
        };
        let aliases = HashMap::<String, String>::from_iter(
            list(&manifest["dependencies"])
                .iter()
                .filter_map(|own| text(&own["name"]).zip(text(&own["alias"]))),
        );
        let inner = |name: &str| scope.key(aliases.get(name).map_or(name, String::as_str));
        for chart in &vendored {
            if !target(&chart.name).exists() {
                let folder = charts
                    .unpacked(&chart.path, self.scratch)
                    .map_err(|reason| anyhow!(reason))?;
                self.copy(&folder, &target(&chart.name), None, &inner(&chart.name))?;
            }
        }
        for (position, dependency) in wanted.iter().enumerate() {
            let target = target(&dependency.name);
            if !target.exists() {
                match charts.find(dependency, self.program, self.scratch) {
                    // An umbrella that is named after its dependency is not that dependency.
                    Ok((folder, stand_in)) if folder != source => {
                        // A library's templates read the values of the chart that uses it.
                        let is_library = charts::manifest(&folder)["type"] == "library";
                        let scope = if is_library {
                            scope.clone()
                        } else {
                            inner(&dependency.name)
                        };
                        self.stand_ins
                            .extend(stand_in.map(|own| StandIn { scope, ..own }));
                        self.copy(&folder, &target, None, &inner(&dependency.name))?;
                    }
                    found => self.stub(
                        dependency,
                        &target,
                        found.err().unwrap_or_else(|| dependency.how_to_get()),
                    )?,
                }
            }
            manifest["dependencies"][position]["version"] =
                word(&charts::manifest(&target)["version"]).into();
        }
        if !wanted.is_empty() {
            std::fs::write(copy.join("Chart.yaml"), manifest.to_string())?;
        }
        Ok(())
    }

    /// Helm wants every dependency, even one that is turned off. This one says so if it is turned on.
    fn stub(&mut self, dependency: &ChartName, target: &Path, reason: String) -> Result<()> {
        std::fs::create_dir_all(target.join("templates"))?;
        let manifest = json!({"apiVersion": "v2", "name": dependency.name, "version": "0.0.0"});
        std::fs::write(target.join("Chart.yaml"), manifest.to_string())?;
        std::fs::write(
            target.join("templates/missing.yaml"),
            format!("kind: {MISSING_KIND}\nindex: {}\n", self.missing.len()),
        )?;
        self.missing.push(reason);
        Ok(())
    }
}

fn refers_to_a_url(schema: &Path) -> bool {
    let text = std::fs::read_to_string(schema).unwrap_or_default();
    text.split("\"$ref\"").skip(1).any(|rest| {
        !rest
            .trim_start_matches([':', ' ', '\n', '\r', '\t'])
            .starts_with("\"#")
    })
}
