//! Charts, drawn with plotters as SVG or PNG.

pub mod bars;
pub mod container;
mod svg;

use std::sync::Once;

use anyhow::{Result, anyhow};
use plotters::coord::Shift;
use plotters::prelude::*;

/// From the Okabe-Ito palette, which stays distinct under the common kinds of colour blindness.
pub const BLUE: RGBColor = RGBColor(0x00, 0x72, 0xB2);
pub const ORANGE: RGBColor = RGBColor(0xE6, 0x9F, 0x00);
pub const GREEN: RGBColor = RGBColor(0x00, 0x9E, 0x73);
pub const VERMILION: RGBColor = RGBColor(0xD5, 0x5E, 0x00);
pub const GREY: RGBColor = RGBColor(0x8A, 0x8A, 0x8A);
/// The pages restyle these two, and white, in dark mode.
pub const INK: RGBColor = RGBColor(0x22, 0x22, 0x22);
pub const GRID: RGBColor = RGBColor(0xE4, 0xE4, 0xE4);

/// Narrow enough for the text to be read on a phone.
pub const WIDTH: u32 = 400;

pub type Area<B> = DrawingArea<B, Shift>;
pub type Drawn<B> = Result<(), DrawingAreaErrorKind<<B as DrawingBackend>::ErrorType>>;

pub trait Chart {
    fn size(&self) -> (u32, u32);

    fn draw<B: DrawingBackend>(&self, area: &Area<B>) -> Drawn<B>;

    fn svg(&self) -> Result<String> {
        let mut svg = String::new();
        paint(self, svg::Svg::new(&mut svg, self.size()))?;
        Ok(svg)
    }

    fn png(&self) -> Result<Vec<u8>> {
        let (width, height) = self.size();
        let (mut pixels, mut file) = (vec![0; (width * height * 3) as usize], Vec::new());
        paint(
            self,
            BitMapBackend::with_buffer(&mut pixels, (width, height)),
        )?;
        let mut encoder = png::Encoder::new(&mut file, width, height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        encoder.write_header()?.write_image_data(&pixels)?;
        Ok(file)
    }
}

fn paint<B: DrawingBackend>(chart: &(impl Chart + ?Sized), backend: B) -> Result<()> {
    static FONT: Once = Once::new();
    FONT.call_once(|| {
        assert!(
            plotters::style::register_font(
                "sans-serif",
                FontStyle::Normal,
                dejavu::sans::regular()
            )
            .is_ok(),
            "the embedded font is valid"
        )
    });
    let area = backend.into_drawing_area();
    area.fill(&WHITE)
        .and_then(|()| chart.draw(&area))
        .and_then(|()| area.present())
        .map_err(|error| anyhow!("cannot draw a chart: {error}"))
}

pub fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

/// A name shortened in the middle to fit, and safe in XML.
pub fn label(text: &str, letters: usize) -> String {
    let all: Vec<char> = text.chars().filter(|letter| !letter.is_control()).collect();
    if all.len() <= letters {
        all.iter().collect()
    } else {
        all[..letters / 2]
            .iter()
            .chain(&['…'])
            .chain(&all[all.len() - letters / 2..])
            .collect()
    }
}

#[derive(Clone, Copy)]
pub enum Mark {
    Line(RGBColor, u32),
    Dashes(RGBColor, u32),
    Cross(RGBColor),
    Block(RGBColor),
}

/// Draws a legend in rows of `columns` entries, from the height `top` down.
pub fn legend<B: DrawingBackend>(
    area: &Area<B>,
    top: i32,
    columns: usize,
    entries: &[(Mark, &str)],
) -> Drawn<B> {
    let width = (area.dim_in_pixel().0 as i32 - 16) / columns as i32;
    for (index, (mark, text)) in entries.iter().enumerate() {
        let (x, y) = (
            12 + (index % columns) as i32 * width,
            top + (index / columns) as i32 * 17,
        );
        let stroke = |from: i32, to: i32, colour: &RGBColor, width: u32| {
            area.draw(&PathElement::new(
                [(x + from, y + 6), (x + to, y + 6)],
                colour.stroke_width(width),
            ))
        };
        match mark {
            Mark::Line(colour, width) => stroke(0, 20, colour, *width)?,
            Mark::Dashes(colour, width) => {
                stroke(0, 8, colour, *width).and(stroke(12, 20, colour, *width))?
            }
            Mark::Cross(colour) => {
                area.draw(&Cross::new((x + 10, y + 6), 4, colour.stroke_width(2)))?
            }
            Mark::Block(colour) => area.draw(&Rectangle::new(
                [(x + 4, y), (x + 18, y + 12)],
                colour.filled(),
            ))?,
        }
        area.draw_text(text, &font(13), (x + 25, y))?;
    }
    Ok(())
}

/// An axis label without trailing zeros.
pub fn tick(value: &f64) -> String {
    crate::model::stats::rounded(*value + 0.0, 3).to_string()
}
