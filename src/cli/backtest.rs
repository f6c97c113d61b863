use crate::model::profile::ContainerKey;
use anyhow::{Result, ensure};
use clap::Args;
use std::collections::HashMap;

use super::folder::FolderArgs;
use super::pipeline::{self, Detail, Profiles};
use super::source::SourceArgs;
use super::{Context, FormatArg, Outcome};
use crate::backtest::{self, Contest, CpuTime, peers};
use crate::model::time::{self, MINUTE, Window};
use crate::{profile, sizing};

const SHORTEST_PART: f64 = 10.0 * MINUTE;

#[derive(Args)]
pub struct Backtest {
    /// Where advice ends and the replay begins [default: the middle of the window]
    #[arg(long, value_name = "TIME", value_parser = time::parse_time)]
    split: Option<f64>,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    folder: FolderArgs,
    #[command(flatten)]
    source: SourceArgs,
}

impl Backtest {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let settings = self.source.settings(context);
        let mut source = self.source.open(context, self.source.selection(context))?;
        let whole = source.window();
        let split = self.split.unwrap_or(whole.halves()[0].end);
        let parts = [
            Window::new(whole.start, split),
            Window::new(split, whole.end),
        ];
        ensure!(
            parts.iter().all(|part| part.seconds() >= SHORTEST_PART),
            "{whole} is too short to split there: each part needs ten minutes, so give a longer --window"
        );

        let (mut earlier, mut later, mut rivals) =
            (Profiles::default(), Profiles::default(), HashMap::new());
        let mut later_cpu = HashMap::new();
        pipeline::each_shard(&mut source, &[split], |shard| {
            let advise = || {
                let first = shard.within(parts[0])?;
                let workloads = earlier.add(&first, &settings, Detail::default())?;
                let moments = profile::usage::moments(&first)?;
                for workload in workloads {
                    for profile in &workload.containers {
                        let key =
                            ContainerKey::new(&first.namespace, &workload.owner, &profile.name);
                        let advised = [
                            peers::krr(&moments[&key], profile, workload),
                            peers::vpa(&moments[&key], profile, workload, split),
                        ];
                        rivals.insert(key, advised);
                    }
                }
                anyhow::Ok(())
            };
            let replay = || {
                let second = shard.within(parts[1])?;
                let moments = profile::usage::moments(&second)?;
                later_cpu.extend(
                    moments
                        .into_iter()
                        .map(|(key, moments)| (key, CpuTime::of(&moments))),
                );
                later.add(&second, &settings, Detail::USAGE).map(drop)
            };
            let (advised, replayed) = rayon::join(advise, replay);
            advised.and(replayed)
        })?;
        let advised: Vec<_> = earlier
            .0
            .iter()
            .flat_map(|namespace| sizing::advise(namespace, &settings))
            .collect();
        let result = backtest::replay(
            &advised
                .iter()
                .map(|advice| Contest {
                    advice,
                    peers: rivals[&advice.key()],
                    boot_budget: sizing::rules::boot::budget(
                        &advice.measured(),
                        settings.of(advice),
                    ),
                    later_cpu: later_cpu.get(&advice.key()),
                })
                .collect::<Vec<_>>(),
            &later.0,
            parts,
        );
        let has_advice = result
            .strategies
            .iter()
            .any(|score| score.name == "bootfit" && score.advised > 0);
        ensure!(
            has_advice,
            "no container was measured from {} and ran after it, so there is nothing to replay: give a --window that the data fills",
            parts[0]
        );

        if let Some(folder) = self.folder.create("backtest")? {
            let svgs = folder.add_bars(&result.charts())?;
            folder.commit_with(&result, &svgs)?;
        }
        self.format.print(context, &result)?;
        Ok(Outcome::Done)
    }
}
