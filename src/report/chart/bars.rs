//! Horizontal bars in panels side by side, one row for each category.

use plotters::prelude::*;

use super::{Area, Chart, Drawn, GREY, Mark, VERMILION, WIDTH, font, label, legend, tick};
use crate::model::stats;

const ROW_PIXELS: u32 = 17;
const TITLE_PIXELS: u32 = 32;
const FOOT_PIXELS: u32 = 46;

#[derive(Clone)]
pub struct Bars {
    pub title: String,
    pub categories: Vec<String>,
    /// The name and colour of each bar in a row.
    pub series: Vec<(&'static str, RGBColor)>,
    pub panels: Vec<Panel>,
    /// A line across every panel, and its name.
    pub threshold: Option<(f64, &'static str)>,
}

#[derive(Clone)]
pub struct Panel {
    /// With the unit.
    pub caption: &'static str,
    /// By category, then by series.
    pub values: Vec<Vec<Option<f64>>>,
}

impl Bars {
    /// Each panel as a chart of its own.
    pub fn panel_svgs(&self) -> anyhow::Result<Vec<String>> {
        let alone = |panel: &Panel| {
            Self {
                panels: vec![panel.clone()],
                ..self.clone()
            }
            .svg()
        };
        self.panels.iter().map(alone).collect()
    }

    fn entries(&self) -> Vec<(Mark, &'static str)> {
        let blocks = self
            .series
            .iter()
            .filter(|_| self.series.len() > 1)
            .map(|(name, colour)| (Mark::Block(*colour), *name));
        blocks
            .chain(
                self.threshold
                    .map(|(_, name)| (Mark::Line(VERMILION, 2), name)),
            )
            .collect()
    }

    fn head_pixels(&self) -> u32 {
        TITLE_PIXELS + ROW_PIXELS * self.entries().len().div_ceil(2) as u32
    }

    /// A category takes a slot for its name, one for each bar, and a gap.
    fn slots(&self) -> f64 {
        self.series.len() as f64 + 1.4
    }

    fn figure(&self, value: f64) -> String {
        // Beside a threshold, a figure must show which side it is on.
        let decimals = match value {
            100.0.. => 0,
            1.0.. if self.threshold.is_none() => 1,
            _ => 2,
        };
        tick(&stats::rounded(value, decimals))
    }

    fn panel<B: DrawingBackend>(&self, panel: &Panel, area: &Area<B>) -> Drawn<B> {
        let height = self.categories.len().max(1) as f64 * self.slots();
        let values = panel.values.iter().flatten().flatten().copied();
        let longest = stats::max(values.chain(self.threshold.map(|line| line.0)))
            .filter(|longest| *longest > 0.0)
            .unwrap_or(1.0);
        let mut chart = ChartBuilder::on(area)
            .margin_left(12)
            .margin_bottom(6)
            .margin_right(16)
            .x_label_area_size(FOOT_PIXELS - 6)
            .build_cartesian_2d(0.0..1.2 * longest, 0.0..height)?;
        chart
            .configure_mesh()
            .disable_mesh()
            .axis_style(GREY)
            .label_style(font(13))
            .x_labels(5)
            .x_label_formatter(&tick)
            .x_desc(panel.caption)
            .draw()?;
        for (row, (name, values)) in self.categories.iter().zip(&panel.values).enumerate() {
            let top = height - row as f64 * self.slots() - 1.2;
            let bottom = top - values.len() as f64;
            chart.draw_series([Text::new(label(name, 48), (0.0, top + 1.0), font(14))])?;
            chart.draw_series(self.threshold.map(|(at, _)| {
                PathElement::new([(at, top), (at, bottom)], VERMILION.stroke_width(2))
            }))?;
            for (slot, value) in values.iter().enumerate() {
                let (top, length) = (top - slot as f64, value.unwrap_or(0.0));
                let text = value.map_or("no data".to_owned(), |value| self.figure(value));
                // A figure steps over the threshold's line.
                let crossed = self
                    .threshold
                    .map(|line| line.0)
                    .filter(|at| (length..length + 0.15 * longest).contains(at));
                chart.draw_series([Rectangle::new(
                    [(0.0, top), (length, top - 0.85)],
                    self.series[slot].1.filled(),
                )])?;
                chart.draw_series([Text::new(
                    text,
                    (crossed.unwrap_or(length) + 0.02 * longest, top - 0.05),
                    font(13),
                )])?;
            }
        }
        Ok(())
    }
}

impl Chart for Bars {
    fn size(&self) -> (u32, u32) {
        let rows = self.categories.len().max(1) as f64 * self.slots();
        (
            WIDTH * self.panels.len() as u32,
            self.head_pixels() + FOOT_PIXELS + (rows * f64::from(ROW_PIXELS)) as u32,
        )
    }

    fn draw<B: DrawingBackend>(&self, area: &Area<B>) -> Drawn<B> {
        area.draw_text(
            &label(&self.title, 48 * self.panels.len()),
            &font(16),
            (12, 8),
        )?;
        legend(area, TITLE_PIXELS as i32, 2, &self.entries())?;
        let areas = area
            .split_vertically(self.head_pixels())
            .1
            .split_evenly((1, self.panels.len()));
        self.panels
            .iter()
            .zip(areas)
            .try_for_each(|(panel, area)| self.panel(panel, &area))
    }
}
