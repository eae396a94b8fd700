//! What all plots share: the sheet, the title, the legend and the colours.

use std::collections::BTreeSet;

use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::compare::{report::comparison::Comparison, results::Subject};

pub const WIDTH: i32 = 860;
pub const MARGIN: i32 = 16;
pub const INK: RGBColor = RGBColor(0x24, 0x29, 0x2f);
const HEADER_HEIGHT: i32 = 68;
const NAME_CHARS: usize = 44;
/// The viewer picks the font, so this is a generous guess.
const CHAR_WIDTH: i32 = 7;

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Gives the SVG of a plot whose `body` is `height` pixels high.
pub fn draw(
    comparison: &Comparison<'_>,
    title: &str,
    subjects: BTreeSet<Subject>,
    height: i32,
    body: impl FnOnce(&Area<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<String> {
    let mut svg = String::new();
    {
        let size = (WIDTH as u32, (HEADER_HEIGHT + height) as u32);
        let sheet = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        // An image cannot know the page's theme, so it brings its own background.
        sheet.fill(&WHITE)?;
        let (header, rest) = sheet.split_vertically(HEADER_HEIGHT);
        header.draw_text(title, &text(21, HPos::Left), (MARGIN, 22))?;
        let mut x = MARGIN;
        for subject in subjects {
            let name: String = comparison.name(subject).chars().take(NAME_CHARS).collect();
            header.draw(&Rectangle::new([(x, 43), (x + 14, 57)], colour(subject).filled()))?;
            header.draw_text(&name, &text(16, HPos::Left), (x + 20, 50))?;
            x += 38 + CHAR_WIDTH * name.chars().count() as i32;
        }
        body(&rest)?;
        sheet.present()?;
    }
    Ok(svg)
}

pub fn text(size: u32, anchor: HPos) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK).pos(Pos::new(anchor, VPos::Center))
}

/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
pub fn colour(subject: Subject) -> RGBColor {
    match subject {
        Subject::Ringmill | Subject::Candidate => RGBColor(0x00, 0x72, 0xb2),
        Subject::RingmillLongRunning | Subject::TwoShards => RGBColor(0x00, 0x9e, 0x73),
        Subject::RingmillWrite | Subject::OneShard => RGBColor(0x56, 0xb4, 0xe9),
        Subject::Kafka | Subject::Baseline => RGBColor(0xd5, 0x5e, 0x00),
        Subject::KafkaFlush => RGBColor(0xe6, 0x9f, 0x00),
    }
}
