//! Horizontal bars, grouped by row. Rows differ a thousandfold, so each has its own scale.

use plotters::{prelude::*, style::text_anchor::HPos};

use super::canvas::{self, Area, INK, MARGIN, WIDTH, colour, text};
use crate::compare::{
    report::{comparison::Comparison, measure::Measure},
    results::Subject,
    row::Row,
};

const BAR_HEIGHT: i32 = 16;
const GROUP_GAP: i32 = 12;
const LEFT: i32 = 170;
/// Leaves room for the figure after the longest bar.
const LONGEST: i32 = WIDTH - LEFT - 110;

pub struct Group {
    pub row: Row,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub subject: Subject,
    pub median: f64,
    pub range: (f64, f64),
}

pub fn draw(
    comparison: &Comparison<'_>,
    title: &str,
    measure: Measure,
    groups: &[Group],
) -> anyhow::Result<Option<String>> {
    if groups.is_empty() {
        return Ok(None);
    }
    let subjects = groups.iter().flat_map(|group| &group.bars).map(|bar| bar.subject).collect();
    let height = groups.iter().map(|group| group.height() + GROUP_GAP).sum::<i32>() + MARGIN;
    let body = |area: &Area<'_>| {
        let mut top = MARGIN / 2;
        for group in groups {
            group.draw(area, top, measure)?;
            top += group.height() + GROUP_GAP;
        }
        Ok(())
    };
    canvas::draw(comparison, title, subjects, height, body).map(Some)
}

impl Group {
    fn height(&self) -> i32 {
        self.bars.len() as i32 * BAR_HEIGHT
    }

    fn draw(&self, area: &Area<'_>, top: i32, measure: Measure) -> anyhow::Result<()> {
        let name_at = (LEFT - 10, top + self.height() / 2);
        area.draw_text(&self.row.to_string(), &text(16, HPos::Right), name_at)?;
        let highest = self.bars.iter().map(|bar| bar.range.1).fold(f64::MIN_POSITIVE, f64::max);
        let x = |value: f64| LEFT + (value / highest * f64::from(LONGEST)).ceil() as i32;
        for (bar, top) in self.bars.iter().zip((top..).step_by(BAR_HEIGHT as usize)) {
            let (bottom, middle) = (top + BAR_HEIGHT - 2, top + BAR_HEIGHT / 2 - 1);
            let (low, high) = (x(bar.range.0), x(bar.range.1));
            let corners = [(LEFT, top), (x(bar.median), bottom)];
            area.draw(&Rectangle::new(corners, colour(bar.subject).filled()))?;
            area.draw(&PathElement::new([(low, middle), (high, middle)], INK.stroke_width(2)))?;
            let figure = measure.show(Some(bar.median));
            area.draw_text(&figure, &text(15, HPos::Left), (high + 6, middle))?;
        }
        Ok(())
    }
}
