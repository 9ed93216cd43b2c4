//! The README's chart: a panel of bars for each headline row.

use std::fmt::Write;

use crate::options::width;
use crate::race::Races;
use crate::{draining, mixed, throughput};

pub fn draw(races: &Races) -> Result<String, String> {
    let panels = [
        mixed::name(mixed::EMPTY, 1, width()),
        mixed::name(mixed::WORKING, 1, width()),
        throughput::execute_name(1, width()),
        throughput::execute_name(2 * width(), 8 * width()),
        draining::BACKLOG.to_owned(),
    ];
    let (mut body, mut y) = (String::new(), 0);
    for name in panels {
        let row = races.row(&name).ok_or_else(|| format!("the chart needs the row {name:?}"))?;
        y += 30;
        let title = format!("{} ({}, shorter is better)", row.name, row.unit);
        writeln!(body, r#"<text x="12" y="{y}" font-weight="bold">{title}</text>"#).unwrap();
        let mut bars = row.costs.clone();
        bars.sort_by(|a, b| a.1.total_cmp(&b.1));
        let longest = bars[bars.len() - 1].1;
        for (name, cost) in bars {
            y += 20;
            let fill = if name == row.costs[0].0 { "#0969da" } else { "#afb8c1" };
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
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"700\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"13\" fill=\"#1f2328\">\n\
         <rect width=\"700\" height=\"{height}\" fill=\"white\"/>\n{body}</svg>\n"
    ))
}
