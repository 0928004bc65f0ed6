//! The headline comparisons as one SVG, with one bar chart each.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::report::format_figure;

pub struct Panel {
    pub title: String,
    pub unit: &'static str,
    pub bars: Vec<(&'static str, f64)>,
}

const COLUMNS: usize = 2;
const PANEL_WIDTH: u32 = 480;
const MARGIN: i32 = 16;
const HEADING: i32 = 56;
const ROW: i32 = 22;
const BARS_FROM: i32 = 220;
const MAX_BAR_WIDTH: f64 = 190.0;
const SERIALOCK_COLOUR: RGBColor = RGBColor(0x1f, 0x6f, 0xd0);
const ALTERNATIVE_COLOUR: RGBColor = RGBColor(0xb4, 0xb9, 0xc0);
const TEXT_COLOUR: RGBColor = RGBColor(0x1f, 0x23, 0x28);
const SECONDARY_TEXT_COLOUR: RGBColor = RGBColor(0x59, 0x63, 0x6e);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub fn draw(path: &Path, caption: &str, panels: &[Panel]) -> Result<()> {
    let height_of = |row: &[Panel]| {
        let bars = row.iter().map(|panel| panel.bars.len()).max();
        HEADING + ROW * bars.unwrap_or_default() as i32
    };
    let height = panels.chunks(COLUMNS).map(height_of).sum::<i32>() + 2 * ROW;
    let size = (PANEL_WIDTH * COLUMNS as u32, height as u32);
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    let mut rest = page.clone();
    for row in panels.chunks(COLUMNS) {
        let (strip, below) = rest.split_vertically(height_of(row));
        for (panel, area) in row.iter().zip(strip.split_evenly((1, COLUMNS))) {
            draw_panel(panel, &area)?;
        }
        rest = below;
    }
    draw_text(&rest, caption, (MARGIN, ROW), 14, SECONDARY_TEXT_COLOUR)?;
    Ok(page.present()?)
}

fn draw_panel(panel: &Panel, area: &Area) -> Result<()> {
    draw_text(area, &panel.title, (MARGIN, 24), 18, TEXT_COLOUR)?;
    draw_text(area, panel.unit, (MARGIN, 42), 14, SECONDARY_TEXT_COLOUR)?;
    let largest = panel.bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
    for (index, &(name, value)) in (0..).zip(&panel.bars) {
        let middle = HEADING + ROW * index + ROW / 2;
        let end = BARS_FROM + (value / largest * MAX_BAR_WIDTH).ceil() as i32;
        let colour = if index == 0 { SERIALOCK_COLOUR } else { ALTERNATIVE_COLOUR };
        let corners = [(BARS_FROM, middle - 8), (end, middle + 8)];
        area.draw(&Rectangle::new(corners, colour.filled()))?;
        draw_text(area, name, (MARGIN, middle), 15, TEXT_COLOUR)?;
        draw_text(area, &format_figure(value), (end + 6, middle), 15, TEXT_COLOUR)?;
    }
    Ok(())
}

fn draw_text(area: &Area, text: &str, at: (i32, i32), size: i32, colour: RGBColor) -> Result<()> {
    let style = ("sans-serif", size).into_font().color(&colour);
    Ok(area.draw_text(text, &style.pos(Pos::new(HPos::Left, VPos::Center)), at)?)
}
