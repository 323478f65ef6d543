//! The bar chart of `docs/performance.md`.

use std::fmt::Write;

const LABEL_WIDTH: f64 = 130.0;
const BAR_WIDTH: f64 = 480.0;
const ROW_HEIGHT: usize = 22;

/// A title, and each tool's rows a second. The first is rowtide.
pub type Group = (String, Vec<(&'static str, f64)>);

pub fn draw(groups: &[Group]) -> String {
    let fastest = groups.iter().flat_map(|(_, bars)| bars).map(|(_, rate)| *rate).fold(1.0, f64::max);
    let mut shapes = String::new();
    let mut y = 0;
    for (title, bars) in groups {
        y += ROW_HEIGHT + 10;
        let _ = writeln!(shapes, r#"<text x="12" y="{y}" font-weight="bold">{title}, rows a second</text>"#);
        for (place, (name, rate)) in bars.iter().enumerate() {
            y += ROW_HEIGHT;
            let width = BAR_WIDTH * rate / fastest;
            let colour = if place == 0 { "#0a7ea4" } else { "#9fb0bc" };
            let _ = writeln!(
                shapes,
                r#"<text x="12" y="{y}">{name}</text><rect x="{LABEL_WIDTH}" y="{}" width="{width:.0}" height="15" fill="{colour}"/><text x="{:.0}" y="{y}">{:.0}k</text>"#,
                y - 12,
                LABEL_WIDTH + width + 6.0,
                rate / 1000.0
            );
        }
    }
    let style = r##"font-family="sans-serif" font-size="13" fill="#14232e""##;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"680\" height=\"{}\" {style}>\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{shapes}</svg>\n",
        y + 16
    )
}
