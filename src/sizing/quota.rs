//! The one ledger of a quota: what each workload is charged, at rest and through a rollout.

use std::collections::BTreeMap;

use crate::model::bound::{Bound, Cause};
use crate::model::kind::WorkloadKind;
use crate::model::policy::Quota;
use crate::model::resources::Field;
use crate::model::units::{Amount, Value};
use crate::policy::admission::{self, PodShape};

/// How many pods a workload has, and how it replaces them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pods {
    pub replicas: u32,
    pub surge: u32,
    pub unavailable: u32,
}

impl Pods {
    /// From metrics, which do not show `maxUnavailable`.
    pub fn measured(kind: &WorkloadKind, replicas: u32, max_surge: u32) -> Self {
        // A CronJob between runs holds nothing, but its next run must fit like a surging pod.
        let surge = if replicas == 0 {
            u32::from(*kind == WorkloadKind::CronJob)
        } else {
            max_surge
        };
        // By default, a workload that surges takes a quarter of its pods down; any other, one.
        let unavailable = if surge > 0 {
            replicas / 4
        } else {
            replicas.min(1)
        };
        Self {
            replicas,
            surge,
            unavailable,
        }
    }
}

#[derive(Clone, Copy)]
struct Account {
    replicas: i128,
    surge: i128,
    unavailable: i128,
    /// What one pod is charged.
    pod: i128,
}

/// One key of one quota, in millicores or bytes. Workloads are known by their place in the list that it was made from.
#[derive(Clone)]
pub struct Ledger {
    pub quota: String,
    pub field: Field,
    hard: i128,
    /// `None` for a workload that the quota does not cover.
    accounts: Vec<Option<Account>>,
    /// With what is spent on pods that have no account.
    at_rest: i128,
    /// How many workloads add each amount when they surge.
    surges: BTreeMap<i128, usize>,
}

impl Ledger {
    /// One for each key that the quota counts. `workloads` gives each workload's pods as they are now.
    pub fn of(quota: &Quota, workloads: &[(Pods, &PodShape)]) -> Vec<Self> {
        let ledger = |field: Field| {
            let mut ledger = Self {
                quota: quota.name.clone(),
                field,
                hard: units(field, quota.hard[field]?),
                accounts: Vec::new(),
                at_rest: 0,
                surges: BTreeMap::new(),
            };
            for (pods, shape) in workloads {
                let account = admission::covers(quota, shape).then(|| Account {
                    replicas: pods.replicas.into(),
                    surge: pods.surge.into(),
                    unavailable: pods.unavailable.into(),
                    pod: ledger.price(shape),
                });
                ledger.accounts.push(account);
                account
                    .into_iter()
                    .for_each(|account| ledger.enter(account));
            }
            ledger.at_rest = ledger
                .at_rest
                .max(units(field, quota.used[field].unwrap_or(0.0)));
            Some(ledger)
        };
        // Limits first, since a request may have to follow its limit down.
        Field::ALL.into_iter().rev().filter_map(ledger).collect()
    }

    fn price(&self, pod: &PodShape) -> i128 {
        units(self.field, pod.total(self.field).unwrap_or(0.0))
    }

    fn figure(&self, units: i128) -> f64 {
        Amount::new(
            self.field.resource(),
            u64::try_from(units.max(0)).unwrap_or(u64::MAX),
        )
        .figure()
    }

    fn enter(&mut self, account: Account) {
        self.at_rest += account.replicas * account.pod;
        *self.surges.entry(account.surge * account.pod).or_default() += 1;
    }

    /// From now on, each pod of the workload is this one.
    pub fn charge(&mut self, workload: usize, pod: &PodShape) {
        let Some(old) = self.accounts[workload] else {
            return;
        };
        self.at_rest -= old.replicas * old.pod;
        let surge = old.surge * old.pod;
        match self.surges.get_mut(&surge) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.surges.remove(&surge),
        }
        let new = Account {
            pod: self.price(pod),
            ..old
        };
        self.accounts[workload] = Some(new);
        self.enter(new);
    }

    /// The same, unless the workload is charged more already.
    pub fn charge_at_least(&mut self, workload: usize, pod: &PodShape) {
        if self.accounts[workload].is_some_and(|account| account.pod < self.price(pod)) {
            self.charge(workload, pod);
        }
    }

    pub fn covers(&self, workload: usize) -> bool {
        self.accounts[workload].is_some()
    }

    /// Every workload at rest, and the one with the largest surge rolling out.
    pub fn fits(&self) -> bool {
        self.at_rest + self.surges.keys().next_back().unwrap_or(&0) <= self.hard
    }

    /// How much more than `pod` each of the workload's pods may be charged. `None` is without end.
    pub fn room(&self, workload: usize, pod: &PodShape) -> Option<f64> {
        let own = self.accounts[workload]?;
        let is_anothers =
            |(surge, count): &(&i128, &usize)| **surge != own.surge * own.pod || **count > 1;
        let other_surge = self
            .surges
            .iter()
            .rev()
            .find(is_anothers)
            .map_or(0, |(surge, _)| *surge);
        let left = self.hard - (self.at_rest - own.replicas * own.pod);
        let beside_a_rollout = (left - other_surge).checked_div(own.replicas);
        let in_its_rollout = left.checked_div(own.replicas + own.surge);
        let most = beside_a_rollout.into_iter().chain(in_its_rollout).min()?;
        Some(self.figure(most - self.price(pod)))
    }

    /// The most that a value may rise to from `today`, which is what it is in `pod`.
    pub fn ceiling(&self, workload: usize, pod: &PodShape, today: Value) -> Option<Bound> {
        let most = today.figure().unwrap_or(0.0) + self.room(workload, pod)?;
        let most = Value::at_most(self.field.resource(), most);
        let reason = format!(
            "with a rollout under way, {} of ResourceQuota {} has room for only {}",
            self.field.key(),
            self.quota,
            today.amount().map_or(most, |_| most.max(today))
        );
        Some(Cause::Quota.ceiling(self.field, most, reason))
    }

    /// The namespace's use while this workload rolls out: `(N − V) × steady + (S + V) × startup`,
    /// for N replicas, a surge of S and V unavailable.
    fn in_rollout(&self, own: Account, surge: i128, booting: &PodShape) -> i128 {
        self.at_rest - own.unavailable * own.pod + (surge + own.unavailable) * self.price(booting)
    }

    /// Whether a rollout fits when new pods boot at this size.
    pub fn fits_boot(&self, workload: usize, booting: &PodShape) -> bool {
        self.accounts[workload].is_none_or(|own| {
            self.price(booting) <= own.pod || self.in_rollout(own, own.surge, booting) <= self.hard
        })
    }

    /// The use at the height of a rollout, and the largest surge that fits. `None` when the pod is not charged.
    pub fn rollout(&self, workload: usize, booting: &PodShape) -> Option<(f64, Option<u32>)> {
        let own = self.accounts[workload]?;
        let room = (self.hard - self.in_rollout(own, 0, booting))
            .checked_div_euclid(self.price(booting))?;
        let largest_surge = (room >= 0).then(|| u32::try_from(room).unwrap_or(u32::MAX));
        Some((
            self.figure(self.in_rollout(own, own.surge, booting)),
            largest_surge,
        ))
    }

    pub fn at_rest(&self) -> f64 {
        self.figure(self.at_rest)
    }

    pub fn hard(&self) -> f64 {
        self.figure(self.hard)
    }
}

fn units(field: Field, figure: f64) -> i128 {
    Amount::nearest(field.resource(), figure).units().into()
}
