//! Horizontal bars in panels side by side, one row for each category.

use plotters::prelude::*;

use super::{Area, Chart, Drawn, GREY, GRID, Mark, VERMILION, font, label, legend, tick};
use crate::model::stats;

const ROW_PIXELS: u32 = 16;
const HEAD_PIXELS: u32 = 56;
const FOOT_PIXELS: u32 = 46;
const NAMES_PIXELS: u32 = 150;

pub struct Bars {
    pub title: String,
    pub categories: Vec<String>,
    /// The name and colour of each bar in a row.
    pub series: Vec<(&'static str, RGBColor)>,
    pub panels: Vec<Panel>,
    /// A line across every panel, and its name.
    pub threshold: Option<(f64, &'static str)>,
}

pub struct Panel {
    /// With the unit.
    pub caption: &'static str,
    /// By category, then by series.
    pub values: Vec<Vec<Option<f64>>>,
}

impl Chart for Bars {
    fn size(&self) -> (u32, u32) {
        (
            NAMES_PIXELS + 280 * self.panels.len() as u32,
            HEAD_PIXELS
                + FOOT_PIXELS
                + self.categories.len() as u32 * ROW_PIXELS * (self.series.len() as u32 + 1),
        )
    }

    fn draw<B: DrawingBackend>(&self, area: &Area<B>) -> Drawn<B> {
        area.draw_text(&label(&self.title, 70), &font(17), (12, 8))?;
        let blocks = self
            .series
            .iter()
            .filter(|_| self.series.len() > 1)
            .map(|(name, colour)| (Mark::Block(*colour), *name));
        let entries: Vec<_> = blocks
            .chain(
                self.threshold
                    .map(|(_, name)| (Mark::Line(VERMILION, 2), name)),
            )
            .collect();
        legend(area, 34, 4, &entries)?;

        let (names, panels) = area
            .split_vertically(HEAD_PIXELS)
            .1
            .split_horizontally(NAMES_PIXELS);
        let slots = self.series.len() + 1;
        for (row, name) in self.categories.iter().enumerate() {
            names.draw_text(
                &label(name, 20),
                &font(14),
                (
                    12,
                    ((row * slots) as u32 * ROW_PIXELS + slots as u32 * ROW_PIXELS / 2) as i32 - 7,
                ),
            )?;
        }
        let height = (self.categories.len() * slots) as f64;
        for (panel, area) in self
            .panels
            .iter()
            .zip(panels.split_evenly((1, self.panels.len())))
        {
            let longest = stats::max(
                panel
                    .values
                    .iter()
                    .flatten()
                    .flatten()
                    .copied()
                    .chain(self.threshold.map(|line| line.0)),
            )
            .filter(|longest| *longest > 0.0)
            .unwrap_or(1.0);
            let mut chart = ChartBuilder::on(&area)
                .margin_left(8)
                .margin_bottom(6)
                .margin_right(12)
                .x_label_area_size(FOOT_PIXELS - 6)
                .build_cartesian_2d(0.0..1.3 * longest, 0.0..height)?;
            chart
                .configure_mesh()
                .disable_y_mesh()
                .max_light_lines(0)
                .bold_line_style(GRID)
                .axis_style(GREY)
                .label_style(font(13))
                .x_labels(5)
                .x_label_formatter(&tick)
                .x_desc(panel.caption)
                .draw()?;
            chart.draw_series(self.threshold.map(|(at, _)| {
                PathElement::new([(at, 0.0), (at, height)], VERMILION.stroke_width(2))
            }))?;
            for (row, slot, value) in panel.values.iter().enumerate().flat_map(|(row, values)| {
                values
                    .iter()
                    .enumerate()
                    .map(move |(slot, value)| (row, slot, value))
            }) {
                let (top, length) = (
                    height - (row * slots + slot) as f64 - 0.5,
                    value.unwrap_or(0.0),
                );
                let text = value.map_or("no data".to_owned(), |value| {
                    tick(&stats::rounded(
                        value,
                        if value >= 100.0 {
                            0
                        } else if value >= 1.0 {
                            1
                        } else {
                            2
                        },
                    ))
                });
                chart.draw_series([Rectangle::new(
                    [(0.0, top), (length, top - 0.85)],
                    self.series[slot].1.filled(),
                )])?;
                chart.draw_series([Text::new(
                    text,
                    (length + 0.02 * longest, top - 0.05),
                    font(12),
                )])?;
            }
        }
        Ok(())
    }
}
