//! A container's kills, exits and evictions.

use std::collections::BTreeMap;

use super::lives::SURVIVAL_SECONDS;
use super::summary::{Figures, Summary};
use crate::model::inventory::{ExitReason, Readiness};
use crate::model::profile::{Doubt, Eviction, Exits, Kill};

/// Fewer exits than this are chance.
const REPEATED: usize = 3;
/// So are exits in a smaller share of a workload's pods, unless one pod has several.
const WIDESPREAD: f64 = 0.2;

impl Figures<'_> {
    /// The last working set seen, less what could be reclaimed.
    fn last_use(&self) -> Option<f64> {
        let whole = self.whole?;
        Some(whole.get("last_memory")? - whole.value("last_cache").max(0.0))
            .filter(|bytes| *bytes > 0.0)
    }

    fn ended(&self, reason: ExitReason) -> bool {
        self.run.life.exit.is_some_and(|exit| exit.reason == reason)
    }

    fn is_last_of_its_pod(&self) -> bool {
        self.run
            .container
            .lives
            .last()
            .is_some_and(|last| last.id == self.run.life.id)
    }
}

impl Summary<'_> {
    pub fn doubt(&self) -> Option<Doubt> {
        let current = self.current_release();
        let is_stuck = |life: &Figures| life.run.life.readiness == Readiness::Never;
        if self.subject.is_crash_looping(self.end) {
            Some(Doubt::CrashLoop)
        } else if self.steady_records().next().is_none() {
            None
        } else if current.clone().all(is_stuck)
            && current
                .clone()
                .any(|life| life.run.lifetime() >= SURVIVAL_SECONDS)
        {
            Some(Doubt::NeverReady)
        } else {
            current
                .clone()
                .all(|life| life.steady.is_none())
                .then_some(Doubt::NewRelease)
        }
    }

    pub fn kills(&self) -> Vec<Kill> {
        let mut kills = Vec::new();
        // When each pod, or for one phase any pod, last began a life that got through.
        let pod = |life: &Figures<'_>| {
            if self.subject.one_phase {
                String::new()
            } else {
                life.run.pod.name.clone()
            }
        };
        let got_through = |life: &&Figures| {
            self.subject.has_settled(life.run)
                || (self.subject.one_phase && life.ended(ExitReason::Completed))
        };
        let last_up: BTreeMap<String, f64> = self
            .lives
            .iter()
            .filter(got_through)
            .map(|life| (pod(life), life.run.life.began()))
            .collect();
        for life in &self.lives {
            let run = life.run;
            let came_up = last_up
                .get(&pod(life))
                .is_some_and(|began| self.subject.one_phase || *began >= run.life.began());
            let kill = |time: f64, child| Kill {
                time: time.round(),
                age_seconds: run.life.start.map(|start| (time - start).max(0.0).round()),
                phase: self.split.phase(run, time),
                memory_limit_bytes: run
                    .container
                    .spec_at(time)
                    .and_then(|spec| spec.memory_limit_bytes),
                child,
                memory_used_bytes: life.last_use().filter(|_| !child),
                came_up,
            };
            let fatal = run
                .life
                .exit
                .filter(|exit| exit.reason == ExitReason::OomKilled)
                .map(|exit| exit.time);
            // The kernel's counter can catch the fatal kill just before the series ends.
            let survived = run
                .life
                .child_kills
                .iter()
                .filter(|time| fatal.is_none_or(|fatal| fatal - **time > 30.0));
            kills.extend(
                survived
                    .map(|time| kill(*time, true))
                    .chain(fatal.map(|time| kill(time, false))),
            );
        }
        kills.sort_by(|a, b| a.time.total_cmp(&b.time));
        kills
    }

    pub fn exits(&self) -> Option<Exits> {
        let specs = &self.subject.newest.1.specs;
        let is_under_todays = |life: &&Figures| {
            let spec = life.run.container.spec_at(life.run.life.seen.end);
            spec.is_none_or(|spec| specs.iter().any(|own| own.1 == spec))
        };
        let has_failed = |life: &&Figures| {
            let is_last = life.is_last_of_its_pod();
            // A service that a probe stops may well exit cleanly.
            let was_restarted =
                life.ended(ExitReason::Completed) && !is_last && !self.subject.one_phase;
            was_restarted || (life.ended(ExitReason::Failed) && !(is_last && life.run.pod.evicted))
        };
        let (mut by_pod, mut by_code) = (
            BTreeMap::<&str, usize>::new(),
            BTreeMap::<u16, usize>::new(),
        );
        for life in self.lives.iter().filter(is_under_todays) {
            *by_pod.entry(&life.run.pod.name).or_default() += usize::from(has_failed(&life));
            if let Some(code) = life
                .run
                .life
                .exit
                .and_then(|exit| exit.code)
                .filter(|_| has_failed(&life))
            {
                *by_code.entry(code).or_default() += 1;
            }
        }
        let count: usize = by_pod.values().sum();
        let is_pattern = by_pod.values().any(|own| *own >= REPEATED)
            || count as f64 >= WIDESPREAD * by_pod.len() as f64;
        let code = by_code
            .into_iter()
            .max_by_key(|(_, count)| *count)
            .map(|(code, _)| code);
        (count >= REPEATED && is_pattern).then_some(Exits { count, code })
    }

    pub fn evictions(&self) -> Vec<Eviction> {
        let evicted = self
            .lives
            .iter()
            .filter(|life| life.run.pod.evicted && life.is_last_of_its_pod());
        let eviction = |life: &Figures| Eviction {
            used: life.last_use(),
            resources: life
                .run
                .container
                .spec_at(life.run.life.seen.end)
                .unwrap_or_default(),
        };
        evicted.map(eviction).collect()
    }
}
