//! The figures that have a peer, as pairs of bars in SVG. Each pair has its own scale.

use crate::Figure;

const WIDTH: f64 = 720.0;
const LONGEST: f64 = 430.0;
const ROW: usize = 72;

fn amount(value: f64, unit: &str) -> String {
    match unit {
        "KiB" if value > 2048.0 => amount(value / 1024.0, "MiB"),
        _ if value < 100.0 => format!("{value:.1} {unit}"),
        _ => format!("{value:.0} {unit}"),
    }
}

pub(crate) fn svg(figures: &[Figure]) -> String {
    let (mut body, mut top) = (String::new(), 24);
    for figure in figures.iter().filter(|it| !it.peers.is_empty()) {
        body += &format!("<text x='16' y='{top}' font-weight='bold'>{}</text>\n", figure.what);
        let bars = Vec::from_iter(
            [("Skerry", figure.value)].into_iter().chain(figure.peers.iter().copied()),
        );
        let largest = bars.iter().map(|it| it.1).fold(0.0, f64::max);
        for (at, (who, value)) in bars.iter().enumerate() {
            let (y, length) = (top + 8 + 20 * at, (value / largest * LONGEST).max(1.0));
            let colour = if at == 0 { "#0b6e99" } else { "#a8b0b8" };
            body +=
                &format!("<rect x='16' y='{y}' width='{length:.0}' height='16' fill='{colour}'/>");
            body += &format!(
                "<text x='{:.0}' y='{}'>{who}: {}</text>\n",
                length + 22.0,
                y + 13,
                amount(*value, figure.unit)
            );
        }
        top += ROW + 20 * (bars.len() - 2);
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n",
        top - 12
    )
}
