//! Curves of latency or rate, on a logarithmic axis.

use plotters::{element::DashedPathElement, prelude::*, style::text_anchor::HPos};

use super::canvas::{self, Area, MARGIN, WIDTH, colour, text};
use crate::compare::{report::comparison::Comparison, results::Subject};

const HEIGHT: i32 = 380;
const LEFT: i32 = 100;
const RIGHT: i32 = WIDTH - 40;
const BOTTOM: i32 = HEIGHT - 56;
const GRID: RGBColor = RGBColor(0xd8, 0xde, 0xe4);
/// The least distance between two labels of the x axis.
const LABEL_WIDTH: i32 = 32;

pub struct Curve {
    pub subject: Subject,
    /// Rising in x.
    pub points: Vec<(f64, f64)>,
    pub is_dashed: bool,
}

pub struct XAxis {
    pub name: &'static str,
    pub scale: Scale,
    pub label: fn(f64) -> String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scale {
    /// These two have a label and a dot at each point.
    Linear,
    Logarithmic,
    /// Logarithmic, with a label at each power of ten.
    Decades,
}

pub fn draw(
    comparison: &Comparison<'_>,
    title: &str,
    x_axis: &XAxis,
    unit: &str,
    curves: &[Curve],
) -> anyhow::Result<Option<String>> {
    let points = || curves.iter().flat_map(Curve::drawable);
    let x_scale = x_axis.scale;
    let Some(x) = Axis::spanning(points().map(|point| point.0), x_scale, (LEFT, RIGHT)) else {
        return Ok(None);
    };
    let y = Axis::spanning(points().map(|point| point.1), Scale::Decades, (BOTTOM, MARGIN))
        .expect("x has the same points");
    let subjects = curves.iter().filter(|curve| curve.drawable().next().is_some());
    let body = |area: &Area<'_>| {
        draw_grid(area, x_axis, unit, &x, &y)?;
        for curve in curves {
            let path: Vec<_> = curve.drawable().map(|at| (x.pixel(at.0), y.pixel(at.1))).collect();
            let colour = colour(curve.subject);
            for &dot in path.iter().filter(|_| x_scale != Scale::Decades) {
                area.draw(&Circle::new(dot, 3, colour.filled()))?;
            }
            match curve.is_dashed {
                true => area.draw(&DashedPathElement::new(path, 6, 5, colour.stroke_width(2)))?,
                false => area.draw(&PathElement::new(path, colour.stroke_width(2)))?,
            }
        }
        Ok(())
    };
    let subjects = subjects.map(|curve| curve.subject).collect();
    canvas::draw(comparison, title, subjects, HEIGHT, body).map(Some)
}

fn draw_grid(
    area: &Area<'_>,
    x_axis: &XAxis,
    unit: &str,
    x: &Axis,
    y: &Axis,
) -> anyhow::Result<()> {
    for &tick in &y.ticks {
        let at = y.pixel(tick);
        area.draw(&PathElement::new([(LEFT, at), (RIGHT, at)], GRID))?;
        area.draw_text(&format!("{tick}{unit}"), &text(15, HPos::Right), (LEFT - 10, at))?;
    }
    let mut free_from = 0;
    for &tick in &x.ticks {
        let at = x.pixel(tick);
        if at >= free_from {
            area.draw(&PathElement::new([(at, MARGIN), (at, BOTTOM)], GRID))?;
            area.draw_text(&(x_axis.label)(tick), &text(15, HPos::Center), (at, BOTTOM + 16))?;
            free_from = at + LABEL_WIDTH;
        }
    }
    let name_at = ((LEFT + RIGHT) / 2, BOTTOM + 38);
    Ok(area.draw_text(x_axis.name, &text(16, HPos::Center), name_at)?)
}

impl Curve {
    /// A logarithmic axis has no place for the others.
    fn drawable(&self) -> impl Iterator<Item = (f64, f64)> {
        self.points.iter().copied().filter(|&(x, y)| x > 0.0 && y > 0.0 && (x * y).is_finite())
    }
}

struct Axis {
    scale: Scale,
    /// Rising. The first and the last are the axis's ends.
    ticks: Vec<f64>,
    pixels: (i32, i32),
}

impl Axis {
    fn spanning(
        values: impl Iterator<Item = f64>,
        scale: Scale,
        pixels: (i32, i32),
    ) -> Option<Axis> {
        let mut ticks: Vec<_> = values.collect();
        ticks.sort_by(f64::total_cmp);
        ticks.dedup();
        let (lowest, highest) = (ticks.first()?, ticks.last()?);
        if scale == Scale::Decades {
            // 1 / (1 - 0.9999) is a hair over 10,000, and must not start another decade.
            let first = lowest.log10().floor() as i32;
            let last = ((highest.log10() - 1e-6).ceil() as i32).max(first + 1);
            ticks = (first..=last).map(|power| 10f64.powi(power)).collect();
        }
        Some(Axis { scale, ticks, pixels })
    }

    fn pixel(&self, value: f64) -> i32 {
        let place = |value: f64| if self.scale == Scale::Linear { value } else { value.ln() };
        let (start, end) = (place(self.ticks[0]), place(self.ticks[self.ticks.len() - 1]));
        let share = if end > start { (place(value) - start) / (end - start) } else { 0.5 };
        self.pixels.0 + (share * f64::from(self.pixels.1 - self.pixels.0)).round() as i32
    }
}
