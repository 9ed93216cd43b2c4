//! The README's chart: a panel of bars for each headline row.

use std::fmt::Write;

use crate::race::Races;

const PANELS: [&str; 3] =
    ["execute, 1 into 2 threads", "execute, 4 into 16 threads", "drain 8 pools of 125,000 queued"];

pub fn draw(races: &Races) -> String {
    let (mut body, mut y) = (String::new(), 0);
    for row in races.rows.iter().filter(|row| PANELS.contains(&row.name.as_str())) {
        y += 30;
        let title = format!("{} ({}, shorter is better)", row.name, row.unit);
        writeln!(body, r#"<text x="12" y="{y}" font-weight="bold">{title}</text>"#).unwrap();
        let mut bars = row.medians.clone();
        bars.sort_by(|a, b| a.1.total_cmp(&b.1));
        let longest = bars[bars.len() - 1].1;
        for (name, cost) in bars {
            y += 20;
            let fill = if name == row.medians[0].0 { "#0969da" } else { "#afb8c1" };
            let (width, top) = (480.0 * cost / longest, y - 12);
            let end = 176.0 + width;
            writeln!(
                body,
                r#"<text x="164" y="{y}" text-anchor="end">{name}</text><rect x="170" y="{top}" width="{width:.0}" height="15" fill="{fill}"/><text x="{end:.0}" y="{y}">{cost:.0}</text>"#
            )
            .unwrap();
        }
    }
    let height = y + 16;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"700\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"13\" fill=\"#1f2328\">\n\
         <rect width=\"700\" height=\"{height}\" fill=\"white\"/>\n{body}</svg>\n"
    )
}
