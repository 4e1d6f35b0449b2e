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
    /// A named line across the bars.
    pub mark: Option<(&'static str, f64)>,
}

impl Bars {
    fn fraction(&self) -> impl Fn(f64) -> f64 {
        let full = self
            .bars
            .iter()
            .map(|bar| bar.value)
            .fold(self.scale, f64::max);
        move |value| value / full.max(f64::MIN_POSITIVE)
    }

    fn widest(&self, text: impl Fn(&Bar) -> &str) -> usize {
        self.bars
            .iter()
            .map(|bar| text(bar).chars().count())
            .max()
            .unwrap_or(0)
    }

    pub(super) fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        const WIDTH: usize = 40;
        let (labels, captions) = (
            self.widest(|bar| &bar.label),
            self.widest(|bar| &bar.caption),
        );
        let fraction = self.fraction();
        self.bars.iter().try_for_each(
            |Bar {
                 label,
                 value,
                 caption,
                 ..
             }| {
                let bar = "█".repeat((fraction(*value) * WIDTH as f64).ceil() as usize);
                writeln!(
                    out,
                    "{}",
                    format!("{label:>labels$}  {caption:>captions$}  {bar}").trim_end()
                )
            },
        )
    }

    pub fn svg(&self) -> String {
        const WIDTH: f64 = 760.0;
        const ROW: usize = 22;
        let room = |characters: usize| characters as f64 * 7.5 + 12.0;
        let left = room(self.widest(|bar| &bar.label));
        let (span, fraction) = (
            WIDTH - left - room(self.widest(|bar| &bar.caption)),
            self.fraction(),
        );
        let bottom = self.bars.len() * ROW;
        let height = bottom + if self.mark.is_some() { ROW } else { 0 };
        let mut svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="system-ui, sans-serif" font-size="13" fill="currentColor">"#
        );
        for (
            row,
            Bar {
                label,
                value,
                caption,
                stands_out,
            },
        ) in self.bars.iter().enumerate()
        {
            let (top, line, length) = (row * ROW + 3, row * ROW + 16, fraction(*value) * span);
            let colour = if *stands_out { "#d9622b" } else { "#4c86c6" };
            svg += &format!(
                r#"
<text x="{:.0}" y="{line}" text-anchor="end">{}</text><rect x="{left:.0}" y="{top}" width="{length:.1}" height="16" fill="{colour}"/><text x="{WIDTH}" y="{line}" text-anchor="end">{}</text>"#,
                left - 8.0,
                encode_text(label),
                encode_text(caption),
            );
        }
        if let Some((name, value)) = self.mark {
            let (x, line) = (left + fraction(value) * span, bottom + 16);
            svg += &format!(
                r#"
<path d="M{x:.0} 0V{bottom}" stroke="currentColor" stroke-dasharray="3"/><text x="{x:.0}" y="{line}" text-anchor="middle">{name}</text>"#
            );
        }
        svg + "\n</svg>"
    }
}
