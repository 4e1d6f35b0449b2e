//! Horizontal bars, in characters or in SVG.

use std::io::{self, Write};

use html_escape::encode_text;

pub struct Bar {
    pub label: String,
    pub value: f64,
    /// The value in words.
    pub caption: String,
    pub stands_out: bool,
}

pub struct Bars {
    pub bars: Vec<Bar>,
    /// The value that fills the width, unless a bar's is greater.
    pub scale: f64,
    pub mark: Option<Mark>,
}

/// A named line across the bars.
#[derive(Clone, Copy)]
pub struct Mark {
    pub name: &'static str,
    pub value: f64,
}

impl Bars {
    /// The value of a bar that fills the width.
    fn full_value(&self) -> f64 {
        let values = self.bars.iter().map(|bar| bar.value);
        values.fold(self.scale, f64::max).max(f64::MIN_POSITIVE)
    }

    /// The most characters in any bar's label, or caption.
    fn widest(&self, text: impl Fn(&Bar) -> &str) -> usize {
        self.bars
            .iter()
            .map(|bar| text(bar).chars().count())
            .max()
            .unwrap_or(0)
    }

    pub(super) fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        const WIDTH: f64 = 40.0;
        let label_width = self.widest(|bar| &bar.label);
        let caption_width = self.widest(|bar| &bar.caption);
        let full_value = self.full_value();
        for bar in &self.bars {
            let blocks = "█".repeat((bar.value / full_value * WIDTH).ceil() as usize);
            let line = format!(
                "{:>label_width$}  {:>caption_width$}  {blocks}",
                bar.label, bar.caption
            );
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }

    pub fn svg(&self) -> String {
        const WIDTH: f64 = 760.0;
        const ROW: usize = 22;
        let room_for = |characters: usize| characters as f64 * 7.5 + 12.0;
        let left = room_for(self.widest(|bar| &bar.label));
        let span = WIDTH - left - room_for(self.widest(|bar| &bar.caption));
        let full_value = self.full_value();
        let bottom = self.bars.len() * ROW;
        let height = bottom + if self.mark.is_some() { ROW } else { 0 };
        let mut svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="system-ui, sans-serif" font-size="13" fill="currentColor">"#
        );
        for (row, bar) in self.bars.iter().enumerate() {
            let top = row * ROW + 3;
            let baseline = row * ROW + 16;
            let length = bar.value / full_value * span;
            let colour = if bar.stands_out { "#d9622b" } else { "#4c86c6" };
            svg += &format!(
                r#"
<text x="{:.0}" y="{baseline}" text-anchor="end">{}</text><rect x="{left:.0}" y="{top}" width="{length:.1}" height="16" fill="{colour}"/><text x="{WIDTH}" y="{baseline}" text-anchor="end">{}</text>"#,
                left - 8.0,
                encode_text(&bar.label),
                encode_text(&bar.caption),
            );
        }
        if let Some(Mark { name, value }) = self.mark {
            let x = left + value / full_value * span;
            let baseline = bottom + 16;
            svg += &format!(
                r#"
<path d="M{x:.0} 0V{bottom}" stroke="currentColor" stroke-dasharray="3"/><text x="{x:.0}" y="{baseline}" text-anchor="middle">{name}</text>"#
            );
        }
        svg + "\n</svg>"
    }
}
