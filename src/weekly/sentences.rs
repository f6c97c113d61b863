//! Figures in plain words. Whether a change worked is for `verify` to say.

use super::{Figures, LEADERS, Standing, Thresholds, Trouble, Verdict};
use crate::model::resources::Resource;
use crate::model::time::readable_duration;

/// A figure has moved when it has changed by this share.
const NOTICEABLE: f64 = 0.1;
/// Less throttling than this, and a shorter wait, are none to speak of.
const NEGLIGIBLE_THROTTLING: f64 = 0.01;
const NEGLIGIBLE_SECONDS: f64 = 5.0;

pub fn troubles(troubles: &[Trouble]) -> Vec<String> {
    let named = troubles
        .iter()
        .take(LEADERS)
        .map(|own| format!("{}: {}.", own.workload, own.what.join("; ")));
    let rest = troubles.len().saturating_sub(LEADERS);
    named
        .chain((rest > 0).then(|| format!("Others in trouble: {rest}.")))
        .collect()
}

fn of_resource(standing: &Standing, resource: Resource, thresholds: &Thresholds) -> String {
    let (name, now) = (resource.title(), &standing.figures);
    let Some(ratio) = now.ratio(resource) else {
        return if now.ratio_verdict == Some(Verdict::NoUsage) {
            format!("No {name} use was measured, so there is no ratio.")
        } else {
            format!("No {name} requests are set or visible, so there is no ratio.")
        };
    };
    let excess = [standing.cpu_excess, standing.memory_excess][resource as usize];
    let rest = match thresholds.of_ratio(ratio) {
        Verdict::AtRisk => ": pods depend on spare capacity that nothing reserves".to_owned(),
        Verdict::Healthy => ", which is in proportion".to_owned(),
        _ => format!(
            ". Of the excess, {} is sized for boot and {} is plain over-request",
            resource.readable_total(excess.sized_for_boot),
            resource.readable_total(excess.plain)
        ),
    };
    format!("Requests for {name} are {ratio:.2} times the usage{rest}.")
}

pub fn summary(standing: &Standing, thresholds: &Thresholds) -> Vec<String> {
    let now = &standing.figures;
    let mut sentences =
        Vec::from(Resource::ALL.map(|resource| of_resource(standing, resource, thresholds)));
    sentences.push(match &standing.previous {
        Some(before) => trend(now, before),
        None => "The window before has no data, so there is no trend.".to_owned(),
    });
    if now.is_partial() && now.coverage > 0.0 {
        sentences.push(format!(
            "Only {:.0}% of this window has data.",
            100.0 * now.coverage
        ));
    }
    if let Some(share) = standing
        .over_requested_share
        .filter(|_| now.worst_ratio() > Some(thresholds.loose_above))
    {
        sentences.push(format!(
            "Of what the advice frees, {:.0}% is in {}.",
            100.0 * share,
            standing.over_requested_by.join(", ")
        ));
    }
    if !standing.throttled_boots.is_empty() {
        let most = if standing.throttled_boots.len() == LEADERS {
            " most"
        } else {
            ""
        };
        sentences.push(format!(
            "Boots are throttled{most} in {}.",
            standing.throttled_boots.join(", ")
        ));
    }
    sentences
}

/// `None` unless both are known. Values under `least` count as the same.
fn movement(
    what: &str,
    [before, now]: [Option<f64>; 2],
    least: f64,
    show: fn(f64) -> String,
) -> Option<String> {
    let (before, now) = before.zip(now)?;
    let verb = match now.max(least) / before.max(least) {
        factor if factor < 1.0 - NOTICEABLE => "fell",
        factor if factor > 1.0 + NOTICEABLE => "rose",
        _ => "held",
    };
    Some(format!("{what} {verb} ({} → {})", show(before), show(now)))
}

fn trend(now: &Figures, before: &Figures) -> String {
    if let Some((which, thin)) = [("the window before", before), ("this window", now)]
        .into_iter()
        .find(|own| !own.1.has_enough_data())
    {
        return format!(
            "There is no trend, since only {:.0}% of {which} has data.",
            100.0 * thin.coverage
        );
    }
    let both = |of: &dyn Fn(&Figures) -> Option<f64>| [of(before), of(now)];
    let ratios = Resource::ALL.map(|resource| {
        movement(
            &format!("the {} ratio", resource.title()),
            both(&|own| own.ratio(resource)),
            f64::EPSILON,
            |ratio| format!("{ratio:.2}"),
        )
    });
    let kills = both(&|own| own.oom_kills().map(|kills| kills as f64));
    let throttling = movement(
        "throttling of young containers",
        both(&|own| own.young_throttled_ratio),
        NEGLIGIBLE_THROTTLING,
        |share| format!("{:.0}%", 100.0 * share),
    );
    let others = [
        movement("OOM kills", kills, f64::EPSILON, |kills| kills.to_string())
            .filter(|_| kills != [Some(0.0); 2]),
        throttling.or_else(|| {
            movement(
                "time to Ready",
                both(&|own| own.ready_seconds),
                NEGLIGIBLE_SECONDS,
                readable_duration,
            )
        }),
    ];
    let parts = Vec::from_iter(ratios.into_iter().chain(others).flatten());
    if parts.is_empty() {
        return "There is no ratio to compare with the window before.".to_owned();
    }
    let partial = if before.is_partial() {
        format!(", of which only {:.0}% has data", 100.0 * before.coverage)
    } else {
        String::new()
    };
    format!("Against the window before{partial}: {}.", parts.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(coverage: f64, [cpu, memory]: [f64; 2], kills: usize) -> Figures {
        let json = serde_json::json!({"window": {"start": 0, "end": 1}, "coverage": coverage, "verdict": "loose", "starts": 1,
            "cpu_ratio": cpu, "memory_ratio": memory, "startup_oom_kills": kills, "steady_oom_kills": 0});
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn a_trend_holds_each_figure_against_itself_where_there_is_data() {
        let now = figures(1.0, [4.8, 3.2], 7);
        assert_eq!(
            trend(&now, &figures(1.0, [2.0, 3.3], 0)),
            "Against the window before: the CPU ratio rose (2.00 → 4.80), the memory ratio held (3.30 → 3.20), OOM kills rose (0 → 7)."
        );
        assert!(trend(&now, &figures(0.3, [2.0, 3.3], 0)).starts_with("There is no trend"));
    }
}
