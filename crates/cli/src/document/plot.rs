//! Charts of several series, in SVG.

use html_escape::encode_text;

/// Told apart with any kind of colour vision (Okabe and Ito).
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

fn open(title: &str, height: f64) -> String {
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="#222">
<title>{0}</title><rect width="100%" height="100%" fill="#fff"/><text x="10" y="22" font-size="15" font-weight="600">{0}</text>"##,
        encode_text(title)
    )
}

fn text((x, y): (f64, f64), anchor: &str, words: &str) -> String {
    format!(
        "\n<text x=\"{x:.0}\" y=\"{y:.0}\" text-anchor=\"{anchor}\">{}</text>",
        encode_text(words)
    )
}

/// A line for each series, over evenly spaced `steps`, which `axis` names.
pub fn lines(title: &str, axis: &str, steps: &[String], series: &[Series]) -> String {
    let (left, right, top, bottom) = (70.0, WIDTH - 160.0, 44.0, 250.0);
    let values = || {
        series
            .iter()
            .flat_map(|each| &each.values)
            .copied()
            .filter(|v| v.is_finite())
    };
    let (least, most) = (
        values().fold(f64::MAX, f64::min),
        values().fold(f64::MIN_POSITIVE, f64::max),
    );
    let is_logarithmic = least > 0.0 && most / least > LINEAR_RANGE;
    let ticks: Vec<f64> = if is_logarithmic {
        (least.log10().floor() as i32..=most.log10().ceil() as i32)
            .map(|power| 10_f64.powi(power))
            .collect()
    } else {
        let unit = 10_f64.powf((most.max(0.01) / 5.0).log10().floor());
        let step = unit
            * [1.0, 2.0, 5.0]
                .into_iter()
                .find(|n| most / (unit * n) <= 6.0)
                .unwrap_or(10.0);
        (0..=((most / step).ceil() as u32).max(1))
            .map(|n| f64::from(n) * step)
            .collect()
    };
    let scale = |value: f64| if is_logarithmic { value.log10() } else { value };
    let (low, high) = (scale(ticks[0]), scale(ticks[ticks.len() - 1]));
    let y = |value: f64| bottom - (scale(value) - low) / (high - low) * (bottom - top);
    let x = |step: usize| left + (step as f64 + 0.5) / steps.len() as f64 * (right - left);

    let mut svg = open(title, bottom + 52.0);
    for &tick in &ticks {
        svg += &format!(
            "\n<path d=\"M{left} {:.0}H{right}\" stroke=\"#ddd\"/>",
            y(tick)
        );
        svg += &text(
            (left - 8.0, y(tick) + 4.0),
            "end",
            &((tick * 1e4).round() / 1e4).to_string(),
        );
    }
    steps
        .iter()
        .enumerate()
        .for_each(|(at, step)| svg += &text((x(at), bottom + 20.0), "middle", step));
    svg += &text(((left + right) / 2.0, bottom + 42.0), "middle", axis);
    for (index, Series { name, values }) in series.iter().enumerate() {
        let (colour, dashes) = (COLOURS[index % COLOURS.len()], DASHES[index % DASHES.len()]);
        let points = || {
            values
                .iter()
                .enumerate()
                .filter(|(_, v)| v.is_finite())
                .map(|(at, &v)| (x(at), y(v)))
        };
        let path: Vec<_> = points().map(|(x, y)| format!("{x:.0} {y:.1}")).collect();
        let key = top + 22.0 * index as f64;
        svg += &format!(
            "\n<path d=\"M{} M{} {key}h28\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2.5\" stroke-dasharray=\"{dashes}\"/>",
            path.join("L"),
            right + 12.0
        );
        svg.extend(
            points().map(|(x, y)| {
                format!(r#"<circle cx="{x:.0}" cy="{y:.1}" r="3.5" fill="{colour}"/>"#)
            }),
        );
        svg += &text((right + 46.0, key + 4.0), "start", name);
    }
    svg + "\n</svg>\n"
}

/// A row of columns for each series, all to one scale. A dashed line marks each row's mean.
pub fn columns(title: &str, series: &[Series], stands_out: impl Fn(usize) -> bool) -> String {
    const ROW: f64 = 52.0;
    let (left, span) = (130.0, WIDTH - 145.0);
    let most = series
        .iter()
        .flat_map(|each| &each.values)
        .copied()
        .fold(f64::MIN_POSITIVE, f64::max);
    let mut svg = open(title, 44.0 + ROW * series.len() as f64);
    for (row, Series { name, values }) in series.iter().enumerate() {
        let (floor, step) = (32.0 + ROW * (row + 1) as f64, span / values.len() as f64);
        let height = |value: f64| value / most * (ROW - 8.0);
        svg += &text((left - 10.0, floor - 14.0), "end", name);
        for (colour, wanted) in [(COLOURS[3], false), (COLOURS[0], true)] {
            let own = values
                .iter()
                .enumerate()
                .filter(|&(at, &v)| stands_out(at) == wanted && v > 0.0);
            let stroke = |(at, &v): (usize, _)| {
                format!(
                    "M{:.1} {floor}v-{:.1}",
                    left + (at as f64 + 0.5) * step,
                    height(v)
                )
            };
            let path: String = own.map(stroke).collect();
            svg += &format!(
                "\n<path d=\"{path}\" stroke=\"{colour}\" stroke-width=\"{:.2}\"/>",
                step * 0.85
            );
        }
        let mean = floor - height(values.iter().sum::<f64>() / values.len() as f64);
        svg += &format!(
            "\n<path d=\"M{left} {mean:.1}h{span}\" stroke=\"#222\" stroke-dasharray=\"3\"/>"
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
