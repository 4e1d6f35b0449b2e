//! Charts of several series, in SVG.

use html_escape::encode_text;

/// These colours can be told apart with any kind of colour vision (Okabe and Ito).
const COLOURS: [&str; 6] = [
    "#d55e00", "#e69f00", "#56b4e9", "#0072b2", "#009e73", "#cc79a7",
];
/// Series often coincide, so each has a stroke of its own as well.
const DASHES: [&str; 6] = ["", "2 4", "8 5", "", "10 3 2 3", "4 4"];
const WIDTH: f64 = 760.0;
/// Past this ratio of the greatest value to the least, the scale is logarithmic.
const LINEAR_RANGE: f64 = 30.0;

pub struct Series {
    pub name: String,
    pub values: Vec<f64>,
}

/// The start of a chart, up to and with its title.
fn open(title: &str, height: f64) -> String {
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="#222">
<title>{0}</title><rect width="100%" height="100%" fill="#fff"/><text x="10" y="22" font-size="15" font-weight="600">{0}</text>"##,
        encode_text(title)
    )
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(
        "\n<text x=\"{x:.0}\" y=\"{y:.0}\" text-anchor=\"{anchor}\">{}</text>",
        encode_text(words)
    )
}

/// The vertical axis of a line chart.
struct Scale {
    is_logarithmic: bool,
    /// The values that get a grid line, from the least. There are at least two.
    ticks: Vec<f64>,
}

impl Scale {
    fn for_series(series: &[Series]) -> Self {
        let all_values = series.iter().flat_map(|each| &each.values).copied();
        let values = all_values.filter(|value| value.is_finite());
        let least = values.clone().fold(f64::MAX, f64::min);
        let most = values.fold(f64::MIN_POSITIVE, f64::max);
        let is_logarithmic = least > 0.0 && most / least > LINEAR_RANGE;
        let ticks = if is_logarithmic {
            let powers = least.log10().floor() as i32..=most.log10().ceil() as i32;
            powers.map(|power| 10_f64.powi(power)).collect()
        } else {
            // The step is the least of 1, 2, 5 or 10 times a power of ten that needs at most six steps.
            let unit = 10_f64.powf((most.max(0.01) / 5.0).log10().floor());
            let factor = [1.0, 2.0, 5.0]
                .into_iter()
                .find(|factor| most / (unit * factor) <= 6.0)
                .unwrap_or(10.0);
            let step = unit * factor;
            let steps = ((most / step).ceil() as u32).max(1);
            (0..=steps).map(|index| f64::from(index) * step).collect()
        };
        Self {
            is_logarithmic,
            ticks,
        }
    }

    /// How far up the axis a value is, from 0 to 1.
    fn fraction(&self, value: f64) -> f64 {
        let scaled = |value: f64| {
            if self.is_logarithmic {
                value.log10()
            } else {
                value
            }
        };
        let low = scaled(self.ticks[0]);
        let high = scaled(self.ticks[self.ticks.len() - 1]);
        (scaled(value) - low) / (high - low)
    }
}

/// A line for each series, over evenly spaced `steps`, which `axis` names.
pub fn lines(title: &str, axis: &str, steps: &[String], series: &[Series]) -> String {
    const LEFT: f64 = 70.0;
    const RIGHT: f64 = WIDTH - 160.0;
    const TOP: f64 = 44.0;
    const BOTTOM: f64 = 250.0;
    let scale = Scale::for_series(series);
    let y_of = |value: f64| BOTTOM - scale.fraction(value) * (BOTTOM - TOP);
    let x_of = |step: usize| LEFT + (step as f64 + 0.5) / steps.len() as f64 * (RIGHT - LEFT);

    let mut svg = open(title, BOTTOM + 52.0);
    for &tick in &scale.ticks {
        let y = y_of(tick);
        let label = ((tick * 1e4).round() / 1e4).to_string();
        svg += &format!("\n<path d=\"M{LEFT} {y:.0}H{RIGHT}\" stroke=\"#ddd\"/>");
        svg += &text(LEFT - 8.0, y + 4.0, "end", &label);
    }
    for (step, label) in steps.iter().enumerate() {
        svg += &text(x_of(step), BOTTOM + 20.0, "middle", label);
    }
    svg += &text((LEFT + RIGHT) / 2.0, BOTTOM + 42.0, "middle", axis);
    for (index, Series { name, values }) in series.iter().enumerate() {
        let colour = COLOURS[index % COLOURS.len()];
        let dashes = DASHES[index % DASHES.len()];
        let mut path = Vec::new();
        let mut dots = String::new();
        for (step, &value) in values.iter().enumerate() {
            if value.is_finite() {
                let x = x_of(step);
                let y = y_of(value);
                path.push(format!("{x:.0} {y:.1}"));
                dots += &format!(r#"<circle cx="{x:.0}" cy="{y:.1}" r="3.5" fill="{colour}"/>"#);
            }
        }
        // The same path draws the series' sample stroke in the legend.
        let legend_y = TOP + 22.0 * index as f64;
        svg += &format!(
            "\n<path d=\"M{} M{} {legend_y}h28\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2.5\" stroke-dasharray=\"{dashes}\"/>",
            path.join("L"),
            RIGHT + 12.0
        );
        svg += &dots;
        svg += &text(RIGHT + 46.0, legend_y + 4.0, "start", name);
    }
    svg + "\n</svg>\n"
}

/// A row of columns for each series, all to one scale. A dashed line marks each row's mean.
pub fn columns(title: &str, series: &[Series], stands_out: impl Fn(usize) -> bool) -> String {
    const ROW: f64 = 52.0;
    const LEFT: f64 = 130.0;
    const SPAN: f64 = WIDTH - 145.0;
    let most = series
        .iter()
        .flat_map(|each| &each.values)
        .copied()
        .fold(f64::MIN_POSITIVE, f64::max);
    let height = |value: f64| value / most * (ROW - 8.0);
    let mut svg = open(title, 44.0 + ROW * series.len() as f64);
    for (row, Series { name, values }) in series.iter().enumerate() {
        let floor = 32.0 + ROW * (row + 1) as f64;
        let step = SPAN / values.len() as f64;
        svg += &text(LEFT - 10.0, floor - 14.0, "end", name);
        // One path for each colour keeps the file small when there are thousands of columns.
        for (colour, highlighted) in [(COLOURS[3], false), (COLOURS[0], true)] {
            let mut path = String::new();
            for (column, &value) in values.iter().enumerate() {
                if stands_out(column) == highlighted && value > 0.0 {
                    let x = LEFT + (column as f64 + 0.5) * step;
                    path += &format!("M{x:.1} {floor}v-{:.1}", height(value));
                }
            }
            svg += &format!(
                "\n<path d=\"{path}\" stroke=\"{colour}\" stroke-width=\"{:.2}\"/>",
                step * 0.85
            );
        }
        let mean = floor - height(values.iter().sum::<f64>() / values.len() as f64);
        svg += &format!(
            "\n<path d=\"M{LEFT} {mean:.1}h{SPAN}\" stroke=\"#222\" stroke-dasharray=\"3\"/>"
        );
    }
    svg + "\n</svg>\n"
}

#[test]
fn any_values_and_names_give_a_chart_of_finite_numbers_and_plain_text() {
    for values in [
        vec![0.0, 0.0],
        vec![1.0, 1e6],
        vec![f64::NAN, 3.0],
        vec![0.004, 0.004],
    ] {
        let series = [Series {
            name: "<script>".into(),
            values,
        }];
        let svg = lines("a & b", "<x>", &["1".into(), "2".into()], &series);
        assert!(
            !["NaN", "inf", "<script", "<x>"]
                .iter()
                .any(|bad| svg.contains(bad)),
            "{svg}"
        );
    }
}
