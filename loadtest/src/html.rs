//! Renders the report as one self-contained HTML file, with no scripts.

use serde_json::Value;

use crate::{Figures, Second};

const COLORS: [&str; 2] = ["#2f7ed8", "#e08a1e"];
/// The plotting area: left, top, width and height.
const BOX: (f64, f64, f64, f64) = (56.0, 24.0, 680.0, 150.0);

/// A plotted line: its name, and a function that reads its value from a sample.
type Series = (&'static str, fn(&Second) -> f64);

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The smallest of 1, 2, 5, 10, 20, … that divides a range into at most `parts`.
fn grid_step(range: f64, parts: f64) -> f64 {
    let mut steps = (0..12).flat_map(|power| [1.0, 2.0, 5.0].map(|step| step * 10f64.powi(power)));
    steps.find(|step| step * parts >= range).unwrap_or(range)
}

fn plot(title: &str, seconds: &[Second], series: &[Series]) -> String {
    let (left, top, width, height) = BOX;
    let end = seconds.last().map_or(1.0, |last| last.seconds).max(1.0);
    let peak = series.iter().flat_map(|(_, of)| seconds.iter().map(of)).fold(1.0, f64::max);
    let (across, up) = (grid_step(end, 8.0), grid_step(peak, 4.0));
    let lines = (peak / up).ceil();
    let x = |at: f64| left + at / end * width;
    let y = |value: f64| top + height * (1.0 - value / (lines * up));
    let mut svg = String::new();
    for value in (0..=lines as u32).map(|line| f64::from(line) * up) {
        let (y, right, label) = (y(value), left + width, left - 8.0);
        svg += &format!(r#"<line x1="{left}" x2="{right}" y1="{y:.1}" y2="{y:.1}"/>"#);
        svg += &format!(r#"<text x="{label}" y="{y:.1}" dy="4" text-anchor="end">{value}</text>"#);
    }
    for at in (0..=(end / across) as u32).map(|mark| f64::from(mark) * across) {
        svg += &format!(
            r#"<text x="{:.1}" y="{}" text-anchor="middle">{at} s</text>"#,
            x(at),
            top + height + 18.0
        );
    }
    for (place, ((name, of), color)) in (0..).zip(series.iter().zip(COLORS)) {
        let points: Vec<_> =
            seconds.iter().map(|s| format!("{:.1},{:.1}", x(s.seconds), y(of(s)))).collect();
        svg += &format!(r#"<polyline stroke="{color}" points="{}"/>"#, points.join(" "));
        svg += &format!(
            r#"<text x="{}" y="12" fill="{color}">{name}</text>"#,
            left + f64::from(place) * 70.0
        );
    }
    format!(
        "<h2>{title}</h2>\n<svg viewBox=\"0 0 760 200\" role=\"img\" aria-label=\"{title}\">{svg}</svg>\n"
    )
}

/// Flattens a JSON report into rows of a name and a value. A name is the path of keys, with spaces
/// for underscores.
pub fn flatten(report: &Value) -> Vec<(String, String)> {
    let Value::Object(fields) = report else {
        return vec![(
            String::new(),
            report.as_str().map_or_else(|| report.to_string(), str::to_owned),
        )];
    };
    let rows = fields.iter().flat_map(|(key, value)| {
        let named = move |(rest, value)| {
            (format!("{} {rest}", key.replace('_', " ")).trim().to_owned(), value)
        };
        flatten(value).into_iter().map(named)
    });
    rows.collect()
}

/// Renders the HTML report. `description` says what was tested, and `failures` names the checks
/// that failed.
pub fn html_report(
    description: &str,
    figures: &Figures,
    seconds: &[Second],
    failures: &[String],
) -> String {
    let mut page =
        format!("{}<p class=\"call\">{}</p>\n", include_str!("report.html"), escape(description));
    page += &match failures {
        [] => "<p class=\"verdict\">All checks passed.</p>\n".to_owned(),
        _ => {
            format!("<p class=\"verdict bad\">These checks failed: {}.</p>\n", failures.join(", "))
        }
    };
    if figures.tester_saturated {
        page += "<p class=\"verdict bad\">The tester was itself saturated, so the times are too high.</p>\n";
    }
    page += &plot("Watchers connected", seconds, &[("", |s| s.watchers as f64)]);
    let delay: [Series; 2] =
        [("median", |s| s.delay_ms.p50), ("99th percentile", |s| s.delay_ms.p99)];
    page += &plot("Delay from a tick to a watcher, in ms", seconds, &delay);
    let lag: [Series; 2] = [("median", |s| s.lag_ms.p50), ("99th percentile", |s| s.lag_ms.p99)];
    page += &plot("The tester's own lag, in ms", seconds, &lag);
    page += "<h2>Figures</h2>\n<table>\n";
    for (name, value) in flatten(&serde_json::to_value(figures).expect("figures are plain data")) {
        page += &format!("<tr><th>{name}</th><td>{}</td></tr>\n", escape(&value));
    }
    page + "</table>\n</html>\n"
}
