//! Source, then profile, then sizing: the path that most commands share.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::collections::HashMap;

use crate::console::printable;
use crate::model::advice::{Advice, Analysis, SCHEMA};
use crate::model::profile::{NamespaceProfile, Profile, WorkloadProfile};
use crate::model::settings::Settings;
use crate::model::shard::Shard;
use crate::model::time::Window;
use crate::source::Source;
use crate::{profile, sizing};

/// Reads with a progress bar, which shows only on a terminal.
pub fn each_shard(
    source: &mut Source,
    cuts: &[f64],
    mut consume: impl FnMut(Shard) -> Result<()>,
) -> Result<()> {
    let style = ProgressStyle::with_template("reading {bar:40} {percent}% {wide_msg}")?;
    let bar = ProgressBar::new(1000)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(std::time::Duration::from_millis(200));
    source.read(cuts, |shard, done| {
        bar.set_message(printable(&shard.namespace.name));
        bar.set_position((done * 1000.0) as u64);
        consume(shard)
    })
}

/// Profiles gathered namespace by namespace, since advice needs a whole namespace to share a quota.
#[derive(Default)]
pub struct Profiles(pub Vec<NamespaceProfile>);

/// What to work out besides the profiles.
#[derive(Clone, Copy, Default)]
pub struct Detail {
    /// The samples for charts.
    pub traces: bool,
    pub usage: bool,
}

impl Detail {
    pub const USAGE: Self = Self {
        traces: false,
        usage: true,
    };
}

impl Profiles {
    pub fn read(source: &mut Source, settings: &Settings, detail: Detail) -> Result<Self> {
        let mut profiles = Self::default();
        each_shard(source, &[], |shard| {
            profiles.add(&shard, settings, detail).map(drop)
        })?;
        Ok(profiles)
    }

    /// Gives the profiles of the shard's workloads.
    pub fn add(
        &mut self,
        shard: &Shard,
        settings: &Settings,
        detail: Detail,
    ) -> Result<&[WorkloadProfile]> {
        if shard.workloads.is_empty() {
            return Ok(&[]);
        }
        let mut workloads = profile::profile(shard, settings, detail.traces)?;
        if detail.usage {
            workloads
                .iter_mut()
                .zip(profile::usage::usage(shard)?)
                .for_each(|(workload, usage)| workload.usage = usage);
        }
        if self
            .0
            .last()
            .is_none_or(|last| last.namespace != shard.namespace)
        {
            self.0.push(NamespaceProfile {
                namespace: shard.namespace.clone(),
                workloads: Vec::new(),
            });
        }
        let all = &mut self.0.last_mut().expect("one was pushed").workloads;
        all.extend(workloads);
        Ok(&all[all.len() - shard.workloads.len()..])
    }

    /// Each container's advice beside its profile, worst first.
    pub fn advise(&self, settings: &Settings) -> Result<Vec<(Advice, &Profile)>> {
        let mut all = Vec::new();
        for namespace in &self.0 {
            let profiles: HashMap<_, _> = namespace.containers().collect();
            for advice in sizing::advise(namespace, settings) {
                let profile = profiles[&advice.key()];
                all.push((advice, profile));
            }
        }
        all.sort_by(|a, b| sizing::rank::worse_first(&a.0, &b.0));
        super::overrides::check(settings, all.iter().map(|(advice, _)| advice))?;
        Ok(all)
    }
}

pub fn analysis(advised: &[(Advice, &Profile)], window: Window) -> Analysis {
    Analysis {
        schema: SCHEMA,
        window: Some(window),
        containers: advised.iter().map(|(advice, _)| advice.clone()).collect(),
    }
}
