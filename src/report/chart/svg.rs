//! Short SVG. The backend of plotters repeats every attribute for each tick and dash, which makes a fleet's charts
//! several times as large.

use std::convert::Infallible;
use std::fmt::Write;

use plotters_backend::text_anchor::{HPos, VPos};
use plotters_backend::{
    BackendColor, BackendCoord, BackendStyle, BackendTextStyle, DrawingBackend, DrawingErrorKind,
    FontTransform,
};

/// plotters gives a font's size as the height of its line.
const LINE_HEIGHT: f64 = 1.15;

type Drawn = Result<(), DrawingErrorKind<Infallible>>;

pub struct Svg<'a> {
    text: &'a mut String,
    size: (u32, u32),
    /// How the open element began, and what ends it. Shapes in one style share an element.
    open: (String, &'static str),
    pen: BackendCoord,
}

fn paint(
    attribute: &str,
    BackendColor {
        alpha,
        rgb: (red, green, blue),
    }: BackendColor,
) -> String {
    let opacity = if alpha < 1.0 {
        format!(r#" opacity="{alpha}""#)
    } else {
        String::new()
    };
    format!(r##"{attribute}="#{red:02X}{green:02X}{blue:02X}"{opacity}"##)
}

impl<'a> Svg<'a> {
    pub fn new(text: &'a mut String, size @ (width, height): (u32, u32)) -> Self {
        *text = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" fill="none">"#
        );
        Self {
            text,
            size,
            open: Default::default(),
            pen: (0, 0),
        }
    }

    fn enter(&mut self, opening: String, closing: &'static str) {
        if self.open.0 != opening {
            self.text.extend([self.open.1, &opening]);
            (self.open, self.pen) = ((opening, closing), (0, 0));
        }
    }

    fn path(&mut self, attributes: &str, points: impl IntoIterator<Item = BackendCoord>) -> Drawn {
        self.enter(format!(r#"<path {attributes} d=""#), r#""/>"#);
        for (index, point) in points.into_iter().enumerate() {
            let _ = match (point.0 - self.pen.0, point.1 - self.pen.1) {
                (x, y) if index == 0 => write!(self.text, "m{x} {y}"),
                (0, 0) => Ok(()),
                (x, 0) => write!(self.text, "h{x}"),
                (0, y) => write!(self.text, "v{y}"),
                (x, y) => write!(self.text, "l{x} {y}"),
            };
            self.pen = point;
        }
        Ok(())
    }
}

impl DrawingBackend for Svg<'_> {
    type ErrorType = Infallible;

    fn get_size(&self) -> (u32, u32) {
        self.size
    }

    fn ensure_prepared(&mut self) -> Drawn {
        Ok(())
    }

    fn present(&mut self) -> Drawn {
        self.enter("</svg>\n".to_owned(), "");
        Ok(())
    }

    fn draw_pixel(&mut self, (x, y): BackendCoord, colour: BackendColor) -> Drawn {
        self.draw_rect((x, y), (x + 1, y + 1), &colour, true)
    }

    fn draw_line<S: BackendStyle>(
        &mut self,
        from: BackendCoord,
        to: BackendCoord,
        style: &S,
    ) -> Drawn {
        self.draw_path([from, to], style)
    }

    fn draw_path<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(
        &mut self,
        path: I,
        style: &S,
    ) -> Drawn {
        self.path(
            &format!(
                r#"{} stroke-width="{}""#,
                paint("stroke", style.color()),
                style.stroke_width()
            ),
            path,
        )
    }

    fn draw_rect<S: BackendStyle>(
        &mut self,
        first: BackendCoord,
        last: BackendCoord,
        style: &S,
        is_filled: bool,
    ) -> Drawn {
        let corners = [first, (last.0, first.1), last, (first.0, last.1), first];
        if is_filled {
            self.path(&paint("fill", style.color()), corners)
        } else {
            self.draw_path(corners, style)
        }
    }

    fn draw_text<S: BackendTextStyle>(
        &mut self,
        text: &str,
        style: &S,
        (x, y): BackendCoord,
    ) -> Drawn {
        if text.is_empty() {
            return Ok(());
        }
        let size = (style.size() / LINE_HEIGHT).round();
        let anchor = match style.anchor().h_pos {
            HPos::Left => "start",
            HPos::Center => "middle",
            HPos::Right => "end",
        };
        let to_baseline = match style.anchor().v_pos {
            VPos::Top => 0.85,
            VPos::Center => 0.35,
            VPos::Bottom => -0.2,
        };
        let turn = match style.transform() {
            FontTransform::None => String::new(),
            FontTransform::Rotate90 => format!(r#" transform="rotate(90 {x} {y})""#),
            FontTransform::Rotate180 => format!(r#" transform="rotate(180 {x} {y})""#),
            FontTransform::Rotate270 => format!(r#" transform="rotate(270 {x} {y})""#),
        };
        self.enter(
            format!(
                r#"<g {} font-size="{size}" text-anchor="{anchor}">"#,
                paint("fill", style.color())
            ),
            "</g>",
        );
        let (y, text) = (y + (to_baseline * size) as i32, maud::html!((text)).0);
        let _ = write!(self.text, r#"<text x="{x}" y="{y}"{turn}>{text}</text>"#);
        Ok(())
    }
}
