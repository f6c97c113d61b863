use anyhow::{Result, ensure};
use clap::Args;

use super::folder::FolderArgs;
use super::pipeline::Profiles;
use super::source::SourceArgs;
use super::{Context, FormatArg, Outcome, Usage};
use crate::capacity::{self, Fleet, Options};
use crate::model::advice::Advice;
use crate::model::node::label_key;
use crate::source::{Selection, suggest};

#[derive(Args)]
pub struct Capacity {
    /// The node label that names a pool [default: the usual ones, or else the node's size]
    #[arg(long, value_name = "LABEL")]
    pool_label: Option<String>,
    /// The price of a node for an hour
    #[arg(long, value_name = "PRICE", value_parser = price)]
    node_hour: Option<f64>,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    folder: FolderArgs,
    #[command(flatten)]
    source: SourceArgs,
}

fn price(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|price| (0.0..1e9).contains(price))
        .ok_or("write a price as a plain number, such as 0.77")
}

impl Capacity {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let (settings, chosen, file) = (
            self.source.settings(context),
            self.source.selection(context),
            &context.config.capacity,
        );
        let options = Options {
            pool_label: self.pool_label.or(file.pool_label.clone()),
            node_hour: self.node_hour.or(file.node_hour),
            ..file.clone()
        };
        // Every pod takes room, whether or not it follows the advice.
        let mut source = self.source.open(
            context,
            Selection {
                cluster: chosen.cluster.clone(),
                ..Selection::default()
            },
        )?;
        let nodes = source.nodes()?;
        ensure!(
            !nodes.is_empty(),
            "there is no kube_node_status_allocatable series for both cpu and memory: let kube-state-metrics collect nodes, and keep that series and kube_node_labels"
        );
        if let Some(label) = options.pool_label.as_ref().filter(|label| {
            !nodes
                .iter()
                .any(|node| node.labels.contains_key(&label_key(label)))
        }) {
            let known = nodes
                .iter()
                .flat_map(|node| node.labels.keys())
                .map(String::as_str)
                .collect::<std::collections::BTreeSet<_>>();
            let step = suggest(&label_key(label), known);
            return Err(Usage(format!("no node has the label {label} in kube_node_labels, which shows only those in kube-state-metrics' --metric-labels-allowlist: {step}")).into());
        }
        let profiles = Profiles::read(&mut source, &settings, Default::default())?;
        chosen.check_namespaces(
            profiles.0.iter().map(|own| &*own.namespace.name),
            source.window(),
        )?;
        let advised = Vec::from_iter(
            profiles
                .advise(&settings)?
                .into_iter()
                .map(|(advice, _)| advice),
        );
        let takes_advice = |advice: &Advice| {
            chosen.has_namespace(&advice.namespace)
                && !chosen.excludes(&advice.namespace, &advice.workload)
        };
        let fleet = Fleet {
            nodes: &nodes,
            profiles: &profiles.0,
            advised: &advised,
            takes_advice: &takes_advice,
        };
        let result = capacity::plan(
            &fleet,
            source.window(),
            &options,
            context.config.report.prices.as_ref(),
        );

        if let Some(folder) = self.folder.create("capacity")? {
            let svgs = folder.add_bars(&result.charts())?;
            folder.commit_with(&result, &svgs)?;
        }
        self.format.print(context, &result)?;
        Ok(Outcome::Done)
    }
}
