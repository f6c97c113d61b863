//! The annotation that tells the controller a container's two sizes, and when to go from one to the other.

use anyhow::{Context, Result, bail, ensure};

use super::resources::{Resource, Resources};
use super::{quantity, time};

/// Set to `true` on pods that the controller should watch.
pub const LABEL: &str = "bootfit/two-phase";
/// Followed by a container's name.
pub const ANNOTATION_PREFIX: &str = "two-phase.bootfit/";

/// `settle=20s startup.cpu=800m steady.cpu=20m peak.cpu=25m`, and the same pair for memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Schedule {
    /// Seconds from the container's start.
    pub settle: f64,
    /// The startup and the steady request, by [`Resource`].
    pub requests: [Option<(f64, f64)>; 2],
    /// The steady peak, in cores.
    pub cpu_peak: Option<f64>,
}

impl Schedule {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut settle, mut cpu_peak, mut pairs) = (None, None, [[None; 2]; 2]);
        for setting in text.split_whitespace() {
            let (key, value) = setting
                .split_once('=')
                .with_context(|| format!("{setting:?} is not key=value"))?;
            match key
                .split_once('.')
                .map(|(phase, resource)| (phase, Resource::named(resource)))
            {
                None if key == "settle" => settle = Some(time::parse_duration(value)?),
                Some(("peak", Some(Resource::Cpu))) => cpu_peak = Some(quantity::parse(value)?),
                Some((phase @ ("startup" | "steady"), Some(resource))) => {
                    pairs[resource as usize][usize::from(phase == "steady")] =
                        Some(quantity::parse(value)?)
                }
                _ => bail!(
                    "{key:?} is not settle, peak.cpu, or startup. or steady. with cpu or memory"
                ),
            }
        }
        let mut schedule = Self {
            settle: settle.context("settle is missing")?,
            requests: [None; 2],
            cpu_peak,
        };
        for resource in Resource::ALL {
            let ([startup, steady], name) = (pairs[resource as usize], resource.name());
            ensure!(
                startup.is_some() == steady.is_some(),
                "startup.{name} and steady.{name} go together"
            );
            let least = resource.unit();
            ensure!(
                steady.is_none_or(|steady| steady >= least) && steady <= startup,
                "steady.{name} must be at least {} and at most startup.{name}",
                resource.canonical(least)
            );
            schedule.requests[resource as usize] = startup.zip(steady);
        }
        ensure!(schedule.requests != [None; 2], "it gives no sizes");
        Ok(schedule)
    }

    /// `resources` with one phase's requests. In a Guaranteed pod the CPU limit follows the request,
    /// though not below twice the steady peak, and memory stays: its limit is never lowered.
    pub fn apply(&self, mut resources: Resources, booting: bool, guaranteed: bool) -> Resources {
        for resource in Resource::ALL {
            let Some((startup, steady)) = self.requests[resource as usize] else {
                continue;
            };
            let request = if booting { startup } else { steady };
            if !guaranteed {
                resources[resource.request()] = Some(request);
            } else if resource == Resource::Cpu {
                let cores = request
                    .max(Resource::Cpu.round_up(2.0 * self.cpu_peak.unwrap_or(steady)))
                    .min(startup);
                (resources.cpu_request_cores, resources.cpu_limit_cores) =
                    (Some(cores), Some(cores));
            }
        }
        resources.cap_requests();
        resources
    }
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "settle={}s", self.settle.ceil())?;
        for resource in Resource::ALL {
            if let Some((startup, steady)) = self.requests[resource as usize] {
                write!(
                    out,
                    " startup.{0}={1} steady.{0}={2}",
                    resource.name(),
                    resource.canonical(startup),
                    resource.canonical(steady)
                )?;
            }
        }
        self.cpu_peak.map_or(Ok(()), |peak| {
            write!(
                out,
                " peak.cpu={}",
                quantity::cpu(Resource::Cpu.round_up(peak))
            )
        })
    }
}
