//! A container's two charts: all its starts by age, and the whole window.

use plotters::prelude::*;
use plotters::series::DashedLineSeries;

use super::{
    Area, BLUE, Chart, Drawn, GREEN, GREY, GRID, Mark, ORANGE, VERMILION, WIDTH, font, label,
    legend, tick,
};
use crate::model::advice::Advice;
use crate::model::change::Change;
use crate::model::finding::word;
use crate::model::profile::{Kill, Phase, Point, Trace};
use crate::model::quantity::{GI, MI};
use crate::model::resources::{Resource, Resources};
use crate::model::stats;
use crate::model::time::{DAY, HOUR, MINUTE, Window, timestamp};

const KILLS_DRAWN: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum View {
    Starts,
    Window,
}

pub struct ContainerChart<'a> {
    advice: &'a Advice,
    view: View,
    lines: Vec<&'a [Point]>,
    /// The stretch of the horizontal axis, in seconds of age or Unix seconds.
    range: Window,
    /// The values are drawn as they were before it and after, in place of the advice.
    change: Option<&'a Change>,
}

impl<'a> ContainerChart<'a> {
    /// Those of the two that have something to show.
    pub fn both(advice: &'a Advice, trace: &'a Trace, window: Window) -> Vec<Self> {
        let last_age = stats::max(
            trace
                .starts
                .iter()
                .flatten()
                .map(|point| point.to)
                .chain(Self::boot_kills(advice).filter_map(|kill| kill.age_seconds)),
        );
        let starts = last_age.map(|age| Self {
            advice,
            view: View::Starts,
            lines: trace.starts.iter().map(Vec::as_slice).collect(),
            range: Window::new(0.0, age.max(10.0) * 1.03),
            change: None,
        });
        let whole = (!trace.timeline.is_empty()).then(|| Self {
            advice,
            view: View::Window,
            lines: vec![&trace.timeline],
            range: window,
            change: None,
        });
        starts.into_iter().chain(whole).collect()
    }

    pub fn around(
        change: &'a Change,
        advice: &'a Advice,
        trace: Option<&'a Trace>,
        window: Window,
    ) -> Self {
        let lines = Vec::from_iter(trace.map(|trace| trace.timeline.as_slice()));
        Self {
            advice,
            view: View::Window,
            lines,
            range: window,
            change: Some(change),
        }
    }

    /// Each request and limit: its height, whether it is a limit, its stretch of the horizontal axis, and its style.
    fn levels(&self, resource: Resource) -> Vec<(f64, bool, Window, ShapeStyle)> {
        let (advice, range) = (self.advice, self.range);
        let [old, new] = match self.change {
            Some(change) => [
                (change.from, Window::new(range.start, change.time)),
                (
                    change.to,
                    Window::new(change.time, change.time + change.after.seconds),
                ),
            ],
            None => [
                (advice.current, range),
                (advice.recommended.unwrap_or_default(), range),
            ],
        };
        let of_set = |((set, span), style): ((Resources, Window), ShapeStyle)| {
            [resource.limit(), resource.request()]
                .map(|field| Some((set[field]?, field.is_limit(), span, style)))
        };
        [(old, GREY.stroke_width(3)), (new, ORANGE.stroke_width(2))]
            .into_iter()
            .flat_map(of_set)
            .flatten()
            .collect()
    }

    pub fn name(&self) -> &'static str {
        if self.view == View::Starts {
            "starts"
        } else {
            "window"
        }
    }

    fn boot_kills(advice: &Advice) -> impl Iterator<Item = &Kill> {
        advice
            .kills
            .iter()
            .filter(|kill| kill.phase == Phase::Startup && kill.age_seconds < Some(HOUR))
    }

    /// Seconds in one unit of the horizontal axis, and its caption.
    fn horizontal_unit(&self) -> (f64, String) {
        let (unit, name) = match self.range.seconds() {
            ..600.0 => (1.0, "seconds"),
            ..10_800.0 => (MINUTE, "minutes"),
            ..259_200.0 => (HOUR, "hours"),
            _ => (DAY, "days"),
        };
        (
            unit,
            if self.view == View::Starts {
                format!("container age, {name}")
            } else {
                format!("{name} since {}", timestamp(self.range.start))
            },
        )
    }

    /// CPU and throttling are averages over an interval, so they are steps; memory is a sample.
    fn runs(&self, resource: Option<Resource>) -> Vec<Vec<(f64, f64)>> {
        let value = |point: &Point| match resource {
            Some(Resource::Cpu) => point.cpu,
            Some(Resource::Memory) => point.memory,
            None => point.throttled_ratio.map(|ratio| 100.0 * ratio.min(1.0)),
        };
        let gap = self.range.seconds() / 50.0;
        let runs = self.lines.iter().flat_map(|line| {
            line.chunk_by(|a, b| b.from - a.to < gap && value(a).is_some() == value(b).is_some())
        });
        let corners = |run: &[Point]| -> Vec<(f64, f64)> {
            let known = run.iter().filter_map(|point| Some((point, value(point)?)));
            match (self.view, resource) {
                (View::Starts, Some(Resource::Memory)) => [(0.0, 0.0)]
                    .into_iter()
                    .filter(|_| run[0].from < 1.0)
                    .chain(known.map(|(point, y)| (point.to, y)))
                    .collect(),
                (View::Starts, _) => known
                    .flat_map(|(point, y)| [(point.from, y), (point.to, y)])
                    .collect(),
                (View::Window, _) => known
                    .clone()
                    .take(1)
                    .map(|(point, y)| (point.from, y))
                    .chain(known.map(|(point, y)| (point.to, y)))
                    .collect(),
            }
        };
        runs.map(corners).filter(|run| run.len() > 1).collect()
    }

    /// `None` is the throttling panel, which comes last and carries the axis caption.
    fn panel<B: DrawingBackend>(&self, area: &Area<B>, resource: Option<Resource>) -> Drawn<B> {
        let (advice, runs) = (self.advice, self.runs(resource));
        let levels = resource.map_or_default(|resource| self.levels(resource));
        let kills: Vec<(f64, Option<f64>)> = match (resource, self.view) {
            (Some(Resource::Memory), View::Starts) => Self::boot_kills(advice)
                .filter_map(|kill| Some((kill.age_seconds?, kill.memory_limit_bytes)))
                .collect(),
            (Some(Resource::Memory), View::Window) => advice
                .kills
                .iter()
                .map(|kill| (kill.time, kill.memory_limit_bytes))
                .collect(),
            _ => Vec::new(),
        };
        let mark = advice
            .memory_high_water_bytes
            .filter(|_| resource == Some(Resource::Memory));
        let heights = runs
            .iter()
            .flatten()
            .map(|corner| corner.1)
            .chain(levels.iter().map(|level| level.0))
            .chain(kills.iter().filter_map(|kill| kill.1))
            .chain(mark);
        let top = stats::max(heights).unwrap_or(0.0);
        let (y_unit, caption, top) = match resource {
            None => (1.0, "throttled, %", 100.0),
            Some(Resource::Cpu) if top >= 2.0 => (1.0, "CPU, cores", top),
            Some(Resource::Cpu) => (0.001, "CPU, millicores", top.max(0.01)),
            Some(Resource::Memory) if top >= 4.0 * GI => (GI, "memory, Gi", top),
            Some(Resource::Memory) => (MI, "memory, Mi", top.max(MI)),
        };
        let (x_unit, x_caption) = self.horizontal_unit();
        let (left, right) = (self.range.start, self.range.end);
        let at = |(x, y): (f64, f64)| ((x.clamp(left, right) - left) / x_unit, y / y_unit);

        let mut builder = ChartBuilder::on(area);
        builder
            .margin_right(16)
            .margin_left(6)
            .margin_top(6)
            .y_label_area_size(58)
            .x_label_area_size(if resource.is_none() { 40 } else { 6 });
        builder.margin_bottom(if resource.is_none() { 6 } else { 0 });
        let mut chart =
            builder.build_cartesian_2d(0.0..at((right, 0.0)).0, 0.0..1.08 * top / y_unit)?;
        let x_label: &dyn Fn(&f64) -> String = if resource.is_none() {
            &tick
        } else {
            &|_| String::new()
        };
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(GREY)
            .set_all_tick_mark_size(3)
            .label_style(font(13))
            .x_labels(6)
            .y_labels(if resource.is_none() { 3 } else { 5 });
        mesh.x_label_formatter(x_label)
            .y_label_formatter(&tick)
            .y_desc(caption)
            .x_desc(if resource.is_none() {
                x_caption
            } else {
                String::new()
            })
            .draw()?;

        for (level, is_limit, span, style) in levels {
            let ends = [at((span.start, level)), at((span.end, level))];
            if is_limit {
                chart.draw_series(LineSeries::new(ends, style))?
            } else {
                chart.draw_series(DashedLineSeries::new(ends, 14, 10, style))?
            };
        }
        if let Some(mark) = mark {
            chart.draw_series(DashedLineSeries::new(
                [at((left, mark)), at((right, mark))],
                6,
                16,
                BLUE.stroke_width(1),
            ))?;
        }
        let boot = advice
            .startup
            .and_then(|startup| startup.seconds)
            .filter(|_| self.view == View::Starts && advice.steady.is_some());
        if let Some(end) = self.change.map(|change| change.time).or(boot) {
            chart.draw_series(LineSeries::new(
                [at((end, 0.0)), at((end, 1.08 * top))],
                GREEN.stroke_width(2),
            ))?;
        }
        let ink = BLUE
            .mix(if self.lines.len() > 4 { 0.55 } else { 0.9 })
            .stroke_width(2);
        chart
            .draw_series(runs.iter().map(|run| {
                PathElement::new(run.iter().copied().map(at).collect::<Vec<_>>(), ink)
            }))?;
        // The limit may have been another one then.
        let reach = self.range.seconds() / 30.0;
        chart.draw_series(
            kills
                .iter()
                .rev()
                .take(KILLS_DRAWN)
                .filter_map(|&(x, limit)| {
                    Some(PathElement::new(
                        [at((x - reach, limit?)), at((x + reach, limit?))],
                        VERMILION.stroke_width(1),
                    ))
                }),
        )?;
        chart.draw_series(kills.iter().rev().take(KILLS_DRAWN).map(|(x, limit)| {
            Cross::new(at((*x, limit.unwrap_or(top))), 5, VERMILION.stroke_width(2))
        }))?;
        if runs.is_empty() {
            let reason = if resource.is_none() && advice.current.cpu_limit_cores.is_none() {
                "no CPU limit"
            } else {
                "no samples"
            };
            area.draw_text(reason, &font(13), (290, 22))?;
        }
        Ok(())
    }
}

impl Chart for ContainerChart<'_> {
    fn size(&self) -> (u32, u32) {
        (WIDTH, 570)
    }

    fn draw<B: DrawingBackend>(&self, area: &Area<B>) -> Drawn<B> {
        let starts = self.view == View::Starts;
        let subject = match self.change {
            Some(change) => word(&change.verdict),
            None => if starts {
                "starts by age"
            } else {
                "the whole window"
            }
            .to_owned(),
        };
        let [old_limit, new_limit, old_request, new_request] = match self.change {
            Some(_) => [
                "limit before",
                "limit after",
                "request before",
                "request after",
            ],
            None => [
                "current limit",
                "advised limit",
                "current request",
                "advised request",
            ],
        };
        area.draw_text(&label(&self.advice.path(), 46), &font(16), (12, 6))?;
        area.draw_text(&subject, &font(14), (12, 25))?;
        let entries = [
            Some((Mark::Line(GREY, 3), old_limit)),
            Some((Mark::Line(ORANGE, 2), new_limit)),
            Some((Mark::Dashes(GREY, 3), old_request)),
            Some((Mark::Dashes(ORANGE, 2), new_request)),
            Some((
                Mark::Line(BLUE, 2),
                if starts {
                    "each start"
                } else {
                    "busiest replica"
                },
            )),
            self.advice
                .memory_high_water_bytes
                .map(|_| (Mark::Dashes(BLUE, 1), "high-water mark")),
            (!self.advice.kills.is_empty())
                .then_some((Mark::Cross(VERMILION), "OOM kill, on its limit")),
            starts.then_some((Mark::Line(GREEN, 2), "end of startup")),
            self.change.map(|_| (Mark::Line(GREEN, 2), "the change")),
        ];
        legend(
            area,
            46,
            2,
            &entries.into_iter().flatten().collect::<Vec<_>>(),
        )?;
        let panels = area.split_by_breakpoints([0; 0], [116, 276, 436]);
        [Some(Resource::Cpu), Some(Resource::Memory), None]
            .into_iter()
            .zip(&panels[1..])
            .try_for_each(|(resource, area)| self.panel(area, resource))
    }
}
