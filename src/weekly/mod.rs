//! The weekly report: what is reserved against what is used, and what went wrong, in this window and the one before.

mod figures;
mod picks;
mod sentences;
mod teams;
mod verdict;

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::figures::Excess;
pub use self::figures::Figures;
use self::picks::Signs;
pub use self::picks::{Pick, Trouble};
pub use self::teams::Teams;
pub use self::verdict::{Thresholds, Verdict};
use crate::model::advice::{Advice, SCHEMA, request_totals};
use crate::model::exclusion::Exclusion;
use crate::model::inventory::{Namespace, Owner};
use crate::model::prices::Prices;
use crate::model::profile::{ContainerKey, NamespaceProfile, WorkloadProfile};
use crate::model::resources::{Field, Resource};
use crate::model::stats::{self, rounded};
use crate::model::time::Window;
use crate::sizing::rank::worth;
use crate::verify::Verified;

const LIST_LENGTH: usize = 10;
/// How many workloads a sentence or a digest names.
pub const LEADERS: usize = 5;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(!default, extend("required" = []))]
pub struct Options {
    pub thresholds: Thresholds,
    pub prices: Option<Prices>,
    /// The label of a pod or a namespace that names its team.
    pub team_label: Option<String>,
    /// Each team's `NAMESPACE` or `NAMESPACE/WORKLOAD` patterns.
    pub teams: BTreeMap<String, Vec<Exclusion>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    pub window: Window,
    pub total: Standing,
    /// Those that got worse come first.
    pub troubles: Vec<Trouble>,
    /// Of requests and limits in this window, worst first.
    pub changes: Vec<Verified>,
    /// `null` without node series, or where only a part of a cluster was read.
    pub nodes: Option<Nodes>,
    /// Worst first.
    pub namespaces: Vec<NamespaceReport>,
    pub teams: Vec<TeamReport>,
    pub restart_most: Vec<Pick>,
    pub free_most: Vec<Pick>,
    /// `null` unless prices are configured.
    pub currency: Option<String>,
}

/// Each need leaves room to lose a node in each pool.
#[derive(Serialize, JsonSchema)]
pub struct Nodes {
    pub today: usize,
    pub needed_today: usize,
    /// With the advice for the first five of `free_most`.
    pub needed_with_top_five: usize,
    pub needed_with_advice: usize,
}

/// How the fleet, a team or a namespace stands.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Standing {
    #[serde(flatten)]
    pub figures: Figures,
    /// `null` when the window before has no data.
    pub previous: Option<Figures>,
    /// Earlier windows, oldest first.
    pub history: Vec<Figures>,
    pub advised_cpu_ratio: Option<f64>,
    pub advised_memory_ratio: Option<f64>,
    /// Cores, over running pods.
    pub cpu_excess: Excess,
    /// Bytes, over running pods.
    pub memory_excess: Excess,
    /// By the advice, over running pods.
    pub freed_cpu_cores: f64,
    pub freed_memory_bytes: f64,
    /// The workloads in which the advice frees most.
    pub over_requested_by: Vec<String>,
    /// Their share of all that it frees.
    pub over_requested_share: Option<f64>,
    /// The workloads whose boots are throttled.
    pub throttled_boots: Vec<String>,
    pub monthly_saving: Option<f64>,
    /// The verdict and the trend, in sentences.
    pub summary: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct NamespaceReport {
    pub cluster: Option<String>,
    pub namespace: String,
    #[serde(flatten)]
    pub standing: Standing,
    pub quota: Vec<QuotaUse>,
}

#[derive(Serialize, JsonSchema)]
pub struct TeamReport {
    pub team: String,
    #[serde(flatten)]
    pub standing: Standing,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct QuotaUse {
    pub name: String,
    pub field: Field,
    pub used_ratio: f64,
}

/// Whose figures they are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Scope {
    Fleet,
    Team(String),
    /// With its cluster.
    Namespace(Option<String>, String),
}

/// Figures from other windows.
pub type History = HashMap<Scope, Vec<Figures>>;
pub type WorkloadKey = (Option<String>, String, Owner);

fn key(namespace: &Namespace, owner: &Owner) -> WorkloadKey {
    (
        namespace.cluster.clone(),
        namespace.name.clone(),
        Owner {
            guessed: false,
            ..owner.clone()
        },
    )
}

/// One workload in one window.
pub struct Member<'a> {
    pub namespace: &'a Namespace,
    pub profile: &'a WorkloadProfile,
    /// Empty for an earlier window.
    pub containers: Vec<&'a Advice>,
}

impl<'a> Member<'a> {
    pub fn all(
        profiles: &'a [NamespaceProfile],
        advised: impl Iterator<Item = &'a Advice>,
    ) -> Vec<Self> {
        let advice_of: HashMap<ContainerKey, &Advice> =
            advised.map(|advice| (advice.key(), advice)).collect();
        let mut members = Vec::new();
        for NamespaceProfile {
            namespace,
            workloads,
        } in profiles
        {
            for profile in workloads {
                let keys = profile
                    .containers
                    .iter()
                    .map(|own| ContainerKey::new(namespace, &profile.owner, &own.name));
                members.push(Self {
                    namespace,
                    profile,
                    containers: keys
                        .filter_map(|key| advice_of.get(&key).copied())
                        .collect(),
                });
            }
        }
        members
    }

    fn key(&self) -> WorkloadKey {
        key(self.namespace, &self.profile.owner)
    }

    fn freed(&self) -> [f64; 2] {
        Resource::ALL
            .map(|resource| request_totals(self.containers.iter().copied(), resource))
            .map(|(now, advised)| now - advised)
    }
}

pub fn by_namespace<'a>(members: &[&'a Member<'a>]) -> IndexMap<Scope, Vec<&'a Member<'a>>> {
    let mut namespaces: IndexMap<Scope, Vec<&Member>> = IndexMap::new();
    for member in members {
        let Namespace { cluster, name, .. } = member.namespace;
        namespaces
            .entry(Scope::Namespace(cluster.clone(), name.clone()))
            .or_default()
            .push(member);
    }
    namespaces
}

/// The members with a score above zero, highest first.
fn ranked<'a>(
    members: &[&'a Member<'a>],
    score: impl Fn(&Member) -> f64,
) -> Vec<(f64, &'a Member<'a>)> {
    let mut scored = Vec::from_iter(
        members
            .iter()
            .map(|own| (score(own), *own))
            .filter(|own| own.0 > 0.0),
    );
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored
}

fn quota_use(namespace: &Namespace) -> Vec<QuotaUse> {
    let uses = namespace.policy.quotas.iter().flat_map(|quota| {
        Field::ALL.into_iter().filter_map(|field| {
            let used_ratio = rounded(stats::ratio(quota.used[field]?, quota.hard[field]?)?, 3);
            Some(QuotaUse {
                name: quota.name.clone(),
                field,
                used_ratio,
            })
        })
    });
    uses.collect()
}

pub struct Reporter<'a> {
    pub window: Window,
    pub history: &'a History,
    pub options: &'a Options,
}

impl Reporter<'_> {
    /// For the fleet or a team, from its workloads now and in the window before. `None` if nothing was measured.
    pub fn report(&self, scope: &Scope, now: &[&Member], before: &[&Member]) -> Option<Report> {
        let (earlier, mut namespaces, mut troubles) =
            (by_namespace(before), Vec::new(), Vec::new());
        for (own, members) in by_namespace(now) {
            let before = earlier.get(&own).map_or_default(Vec::as_slice);
            // A team may own only a part of a namespace, which the whole one's history says nothing of.
            let stored = self.history.get(&own).filter(|_| *scope == Scope::Fleet);
            let Some(mut standing) = self.standing(&members, before, stored, false) else {
                continue;
            };
            let mut found = self.troubles(&members, before);
            picks::worst_first(&mut found);
            standing.summary.splice(..0, sentences::troubles(&found));
            troubles.extend(found);
            let namespace = members[0].namespace;
            namespaces.push(NamespaceReport {
                cluster: namespace.cluster.clone(),
                namespace: namespace.name.clone(),
                standing,
                quota: quota_use(namespace),
            });
        }
        let rank = |own: &NamespaceReport| {
            (
                own.standing.figures.verdict,
                own.standing.figures.worst_ratio(),
            )
        };
        namespaces.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).expect("ratios are finite"));
        picks::worst_first(&mut troubles);
        let mut changes = Vec::from_iter(
            now.iter()
                .flat_map(|own| Verified::all(own.namespace, own.profile)),
        );
        changes.sort_by_cached_key(|own| (own.change.verdict, own.path()));
        let top = |score: &dyn Fn(&Member) -> f64| {
            ranked(now, score)
                .into_iter()
                .take(LIST_LENGTH)
                .map(|own| picks::pick(&own.1.containers, self.options))
                .collect()
        };
        Some(Report {
            schema: SCHEMA,
            window: self.window,
            total: self.standing(now, before, self.history.get(scope), true)?,
            troubles,
            changes,
            nodes: None,
            namespaces,
            teams: Vec::new(),
            restart_most: top(&|own| {
                own.containers
                    .iter()
                    .map(|advice| advice.restarts as f64)
                    .sum()
            }),
            free_most: top(&|own| self.value(own.freed())),
            currency: self
                .options
                .prices
                .as_ref()
                .map(|prices| prices.currency.clone()),
        })
    }

    fn value(&self, [cores, bytes]: [f64; 2]) -> f64 {
        self.options
            .prices
            .as_ref()
            .map_or(worth(cores, bytes), |prices| prices.monthly(cores, bytes))
    }

    fn figures_before(&self, before: &[&Member]) -> Option<Figures> {
        Figures::new(
            before,
            Window::ending(self.window.start, self.window.seconds()),
            &self.options.thresholds,
        )
    }

    fn troubles(&self, now: &[&Member], before: &[&Member]) -> Vec<Trouble> {
        let signs: HashMap<WorkloadKey, Signs> = before
            .iter()
            .map(|own| (own.key(), Signs::of(own.profile)))
            .collect();
        let is_comparable = self
            .figures_before(before)
            .is_some_and(|figures| figures.has_enough_data());
        let trouble = |own: &&Member| {
            picks::trouble(
                own,
                is_comparable.then(|| signs.get(&own.key()).copied().unwrap_or_default()),
            )
        };
        now.iter().filter_map(trouble).collect()
    }

    fn standing(
        &self,
        now: &[&Member],
        before: &[&Member],
        stored: Option<&Vec<Figures>>,
        names_namespaces: bool,
    ) -> Option<Standing> {
        let (window, thresholds) = (self.window, &self.options.thresholds);
        let history = figures::history(
            stored
                .into_iter()
                .flatten()
                .cloned()
                .chain(self.figures_before(before)),
            window,
        );
        let names = |ranked: &[(f64, &Member)]| {
            let name = |own: &Member| {
                if names_namespaces {
                    own.containers[0].workload_path()
                } else {
                    own.profile.owner.name.clone()
                }
            };
            ranked.iter().take(LEADERS).map(|own| name(own.1)).collect()
        };
        let freeing = ranked(now, |own| self.value(own.freed()));
        let [leading, all] =
            [LEADERS, usize::MAX].map(|most| freeing.iter().take(most).map(|own| own.0).sum());
        let throttled = ranked(now, |own| {
            own.containers
                .iter()
                .filter(|advice| advice.measured().boot_is_throttled())
                .filter_map(|advice| advice.startup?.seconds)
                .sum()
        });
        let [cores, bytes] = now
            .iter()
            .map(|own| own.freed())
            .fold([0.0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]]);
        let mut standing = Standing {
            figures: Figures::new(now, window, thresholds)?,
            previous: history
                .last()
                .filter(|last| last.window.end >= window.start - 0.5 * window.seconds())
                .cloned(),
            history,
            advised_cpu_ratio: figures::advised_ratio(now, Resource::Cpu),
            advised_memory_ratio: figures::advised_ratio(now, Resource::Memory),
            cpu_excess: figures::total_excess(now, Resource::Cpu),
            memory_excess: figures::total_excess(now, Resource::Memory),
            freed_cpu_cores: rounded(cores, 3),
            freed_memory_bytes: bytes.round(),
            over_requested_by: names(&freeing),
            over_requested_share: stats::ratio(leading, all).map(|share| rounded(share, 2)),
            throttled_boots: names(&throttled),
            monthly_saving: self
                .options
                .prices
                .as_ref()
                .map(|prices| rounded(prices.monthly(cores, bytes), 2)),
            summary: Vec::new(),
        };
        standing.summary = sentences::summary(&standing, thresholds);
        Some(standing)
    }
}
