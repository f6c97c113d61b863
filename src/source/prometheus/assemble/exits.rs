//! When each life of a container ended, and why. Four kinds of evidence are tried, best first.

use std::borrow::Cow;

use super::Context;
use super::lives::CLOCK_SLACK;
use super::status::{ALWAYS, Reasons, STATUS_LAG, Status};
use super::store::Family;
use crate::model::inventory::{Exit, ExitReason, Life};
use crate::model::time::Window;
use crate::source::prometheus::wire::series::{Sample, Timeline};

/// Of a scrape interval: a sample this long after another is from a later scrape.
const NEXT_SCRAPE: f64 = 0.9;

/// One container's status, arranged so that each of its lives is looked up quickly.
pub struct Exits<'a> {
    context: &'a Context<'a>,
    pod: Status<'a>,
    started: Cow<'a, [Sample]>,
    /// Each start time that was reported, with the last scrape that reported it. In order of the start times.
    running_until: Vec<Sample>,
    restarts: Cow<'a, [Sample]>,
    restart_changes: Vec<Sample>,
    /// Each finish time that was reported, with the first scrape that reported it. In order of the finish times.
    finishes: Vec<Sample>,
    codes: Cow<'a, [Sample]>,
    /// Of the life before the current one.
    last: Reasons<'a>,
    /// Of the current life, while it is not restarted.
    current: Reasons<'a>,
}

fn from(time: f64) -> Window {
    Window::new(time, f64::MAX)
}

impl<'a> Exits<'a> {
    pub fn new(context: &'a Context<'a>, status: Status<'a>, pod: Status<'a>) -> Self {
        let started = status.get(Family::Started);
        let by_value = |mut pairs: Vec<Sample>| {
            pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
            pairs
        };
        Self {
            context,
            pod,
            running_until: by_value(
                started
                    .chunk_by(|a, b| a.1 == b.1)
                    .map(|run| (run[0].1, run[run.len() - 1].0))
                    .collect(),
            ),
            started,
            restarts: status.get(Family::Restarts),
            restart_changes: status.changes(Family::Restarts),
            finishes: by_value(
                status
                    .changes(Family::LastExitTime)
                    .into_iter()
                    .map(|(shown, finish)| (finish, shown))
                    .collect(),
            ),
            codes: status.get(Family::LastExitCode),
            last: status.reasons(Family::LastExitReason),
            current: status.reasons(Family::ExitReason),
        }
    }

    /// `next` is when the life after it began.
    pub fn of(&self, life: &Life, next: Option<f64>) -> Option<Exit> {
        let until = next.map_or(f64::MAX, |next| next + 1.0);
        // Just after a restart the status still describes the life before, but this one is then seen long after.
        let is_shown_dead = |(time, _): &(f64, ExitReason)| {
            life.start.is_some() && self.started.value_at(*time) == life.start
        };
        let dead_by = self
            .current
            .first_in(Window::new(life.began(), until))
            .filter(is_shown_dead)
            .map_or(until, |shown| shown.0);
        let running = life.start.and_then(|start| {
            Some(
                self.running_until
                    .inside(Window::new(start, start))
                    .last()?
                    .1,
            )
        });
        let last_sign = life.seen.end.max(running.unwrap_or(f64::MIN));
        let estimate =
            (last_sign + self.context.spacing / 2.0).min(next.unwrap_or(self.context.window.end));
        if let Some(exit) = self.by_finish_time(life, dead_by) {
            return Some(exit);
        }
        if let Some(next) = next {
            let noticed = self
                .restart_changes
                .inside(from(next - CLOCK_SLACK))
                .first()
                .map_or(next, |change| change.0);
            return Some(self.as_last_shown(estimate.min(dead_by), noticed));
        }
        let listed_until = self.restarts.last()?.0;
        let last_scrape = from(listed_until - NEXT_SCRAPE * self.restarts.spacing().unwrap_or(0.0));
        match self
            .current
            .first_in(last_scrape)
            .or_else(|| self.pod.outcome())
        {
            Some(terminal) => self.not_restarted(life, terminal, estimate, listed_until),
            None => self.awaiting_restart(last_sign, running.is_some(), estimate, listed_until),
        }
    }

    /// With the reason and the code that the status shows from `noticed` on.
    fn as_last_shown(&self, time: f64, noticed: f64) -> Exit {
        Exit {
            time,
            reason: self
                .last
                .first_in(from(noticed))
                .map_or(ExitReason::Failed, |shown| shown.1),
            code: self
                .codes
                .inside(from(noticed))
                .first()
                .map(|sample| sample.1 as u16),
        }
    }

    /// kube-state-metrics 2.12 and later give the time of the latest exit.
    fn by_finish_time(&self, life: &Life, dead_by: f64) -> Option<Exit> {
        let possible = Window::new(life.seen.end.min(dead_by) - STATUS_LAG, dead_by);
        let &(time, noticed) = self
            .finishes
            .inside(possible)
            .last()
            .filter(|finish| finish.0 > life.began())?;
        Some(self.as_last_shown(time, noticed))
    }

    /// It is shown as terminated, or its pod as finished, for as long as the pod is listed.
    fn not_restarted(
        &self,
        life: &Life,
        (at_last, reason): (f64, ExitReason),
        estimate: f64,
        listed_until: f64,
    ) -> Option<Exit> {
        let shown = self
            .current
            .first_in(from(life.began()))
            .map_or(at_last, |shown| shown.0);
        let completed = self
            .pod
            .completion()
            .filter(|time| (life.began()..=shown).contains(time));
        let time = completed.unwrap_or(estimate.min(at_last));
        let is_this_life = self
            .started
            .value_at(at_last)
            .is_none_or(|start| Some(start) == life.start);
        // Deleting a pod ends its containers too, and is no failure of theirs.
        let is_gone = listed_until < self.context.window.end - 4.0 * STATUS_LAG;
        let was_deleted = is_gone && listed_until - time < 2.0 * STATUS_LAG;
        (is_this_life && (reason == ExitReason::OomKilled || !was_deleted)).then_some(Exit {
            time,
            reason,
            code: None,
        })
    }

    /// The pod is still listed after the container's series have ended.
    fn awaiting_restart(
        &self,
        last_sign: f64,
        start_is_reported: bool,
        estimate: f64,
        listed_until: f64,
    ) -> Option<Exit> {
        let margin = if start_is_reported {
            NEXT_SCRAPE * self.restarts.spacing()?
        } else {
            2.0 * (self.context.spacing + STATUS_LAG)
        };
        self.last
            .first_in(from(listed_until))
            .filter(|_| listed_until > last_sign + margin)?;
        Some(self.as_last_shown(estimate, listed_until))
    }

    /// The sticky reason says OOMKilled, and no exit inside the window accounts for it.
    pub fn was_killed_earlier<'l>(&self, mut lives: impl Iterator<Item = &'l Life>) -> bool {
        let first_exit = lives
            .find_map(|life| life.exit)
            .map_or(f64::MAX, |exit| exit.time);
        let before = Window::new(ALWAYS.start, first_exit - 1.0);
        self.last
            .first_in(before)
            .is_some_and(|shown| shown.1 == ExitReason::OomKilled)
    }
}
