//! Running contenders in turns, and printing their medians.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::Group;
use crate::options::{cores, full_or_quick, options};

/// A name, and a function that does the work once and gives a cost for each of the row's figures.
/// A contender that cannot run here gives none.
pub type Contender<'a> = (&'static str, Box<dyn FnMut() -> Vec<f64> + 'a>);

pub fn contender<'a, C: Costs>(
    name: &'static str,
    mut run: impl FnMut() -> C + 'a,
) -> Contender<'a> {
    (name, Box::new(move || run().into_vec()))
}

pub trait Costs {
    fn into_vec(self) -> Vec<f64>;
}

impl Costs for f64 {
    fn into_vec(self) -> Vec<f64> {
        vec![self]
    }
}

impl Costs for Vec<f64> {
    fn into_vec(self) -> Self {
        self
    }
}

/// One of the things that a round measures. Lower is better.
#[derive(Clone, Copy)]
pub struct Figure {
    label: &'static str,
    unit: &'static str,
    /// Which quantile of the rounds is shown.
    of_rounds: f64,
}

impl Figure {
    pub const fn new(label: &'static str, unit: &'static str) -> Self {
        Self { label, unit, of_rounds: 0.5 }
    }

    /// The worst of all rounds, because a median would hide a rare stall.
    pub const fn worst(unit: &'static str) -> Self {
        Self { label: ": worst", unit, of_rounds: 1.0 }
    }
}

/// The least of `values` that is at least as great as this share of them.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((share * sorted.len() as f64).ceil() as usize).saturating_sub(1)]
}

/// Nanoseconds for each of `count` things that `work` does.
pub fn ns_each(count: usize, work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_nanos() as f64 / count as f64
}

pub fn micros(work: impl FnOnce()) -> f64 {
    ns_each(1_000, work)
}

pub fn millis(work: impl FnOnce()) -> f64 {
    ns_each(1_000_000, work)
}

/// A cache line's way to another core and back. It decides much, and on a virtual machine it changes
/// as the host moves the cores around, so each row shows it.
fn core_round_trip() -> f64 {
    const TRIPS: usize = 500;
    let ball = AtomicUsize::new(0);
    let hit = |turn: usize| {
        let mut spins = 1..;
        while ball.load(Ordering::Acquire) != turn {
            if spins.next().is_some_and(|spin: u64| spin.is_multiple_of(100_000)) {
                thread::sleep(Duration::from_micros(1));
            }
        }
        ball.store(turn + 1, Ordering::Release);
    };
    thread::scope(|scope| {
        scope.spawn(|| (0..5 * TRIPS).for_each(|trip| hit(2 * trip + 1)));
        let rally =
            |n| ns_each(TRIPS, || (n * TRIPS..(n + 1) * TRIPS).for_each(|trip| hit(2 * trip)));
        (0..5).map(rally).fold(f64::MAX, f64::min)
    })
}

pub struct Row {
    group: &'static str,
    pub name: String,
    pub unit: &'static str,
    /// This crate's comes first.
    pub costs: Vec<(&'static str, f64)>,
}

impl Row {
    fn ours(&self) -> f64 {
        self.costs[0].1
    }

    fn best_peer(&self) -> Option<(&'static str, f64)> {
        self.costs[1..].iter().copied().min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The best peer's cost over ours.
    fn lead(&self) -> Option<f64> {
        self.best_peer().map(|(_, cost)| cost / self.ours())
    }
}

#[derive(Default)]
pub struct Races {
    /// The group that is offering its rows.
    group: &'static str,
    /// The words of the command line that name no group.
    row_words: Vec<&'static str>,
    /// The names of the rows that were picked.
    picked: Vec<String>,
    rows: Vec<Row>,
}

impl Races {
    /// Runs the rows of `groups` that the command line picks.
    pub fn hold(groups: &[Group]) -> Result<Self, String> {
        let words = options().words.iter().map(String::as_str);
        let row_words = words.filter(|word| groups.iter().all(|(name, _)| name != word)).collect();
        let mut races = Self { row_words, ..Self::default() };
        for &(name, offer_rows) in groups {
            races.group = name;
            if races.picks_group() || !races.row_words.is_empty() {
                let (began, rows_before) = (Instant::now(), races.rows.len());
                offer_rows(&mut races);
                if races.rows.len() > rows_before {
                    println!("\nThe group {name} took {:.1} s.", began.elapsed().as_secs_f64());
                }
            }
        }
        let is_unused = |word: &&&str| races.picked.iter().all(|name| !name.contains(**word));
        match races.row_words.iter().find(is_unused) {
            Some(word) => Err(format!("no group or row matches {word:?}; see --list")),
            None => Ok(races),
        }
    }

    fn picks_group(&self) -> bool {
        options().words.is_empty() || options().words.iter().any(|word| word == self.group)
    }

    pub fn row(&self, name: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.name == name)
    }

    /// Runs a row with one figure, if it is picked. This crate comes first in `field`.
    pub fn run(&mut self, name: &str, unit: &'static str, field: Vec<Contender>) {
        self.run_figures(name, &[Figure::new("", unit)], field);
    }

    /// Runs the work once for all of `figures`, and makes a row of each.
    pub fn run_figures(&mut self, name: &str, figures: &[Figure], mut field: Vec<Contender>) {
        if !self.picks_group() && !self.row_words.iter().any(|word| name.contains(word)) {
            return;
        }
        self.picked.push(name.to_owned());
        if options().list {
            return println!("{:<10}{name}", self.group);
        }

        // A round to warm up, which also shows who can run here.
        field.retain_mut(|(_, run)| !run().is_empty());
        let results = take_turns(&mut field);
        let mut note = format!("{} rounds", results[0].len());
        if cores() > 1 {
            note += &format!(", cores {:.0} ns apart", core_round_trip());
        }
        for (index, figure) in figures.iter().enumerate() {
            let rounds = field.iter().zip(&results).map(|((who, _), rounds)| {
                (*who, rounds.iter().map(|costs| costs[index]).collect())
            });
            self.add_row(name, figure, &note, &rounds.collect::<Vec<_>>());
        }
    }

    fn add_row(
        &mut self,
        name: &str,
        figure: &Figure,
        note: &str,
        all: &[(&'static str, Vec<f64>)],
    ) {
        let Figure { label, unit, of_rounds } = *figure;
        let costs = all.iter().map(|(who, rounds)| (*who, quantile(rounds, of_rounds))).collect();
        let row = Row { group: self.group, name: format!("{name}{label}"), unit, costs };

        let lead = row.lead().map_or(String::new(), |lead| format!(": lead {}", ratio(lead)));
        println!("\n{}{lead} [{note}]", row.name);
        for ((who, cost), (_, rounds)) in row.costs.iter().zip(all) {
            let (ratio, least, most) =
                (ratio(cost / row.ours()), quantile(rounds, 0.0), quantile(rounds, 1.0));
            println!("  {who:<24}{cost:>10.2} {unit}{ratio:>8}x   ({least:.2} to {most:.2})");
        }
        self.rows.push(row);
    }

    /// Prints the geometric mean of the leads of the group's rows so far, if all of them have run.
    pub fn print_mean(&self) {
        let rows = self.rows.iter().filter(|row| row.group == self.group);
        let leads: Vec<_> = rows.filter_map(Row::lead).collect();
        if self.picks_group() && !leads.is_empty() {
            let mean = leads.iter().product::<f64>().powf(1.0 / leads.len() as f64);
            println!("\n{}, geometric mean of {} rows: lead {mean:.2}", self.group, leads.len());
        }
    }

    /// Prints a line for each row that has a peer.
    pub fn print_leads(&self) {
        if self.rows.iter().any(|row| row.lead().is_some()) {
            println!("\nThe lead is the best peer's cost over ours, so below 1 is a loss.\n");
        }
        for row @ Row { group, name, unit, .. } in &self.rows {
            if let Some((peer, cost)) = row.best_peer() {
                let (lead, ours) = (ratio(cost / row.ours()), row.ours());
                println!("{lead:>7}  {group:<9}{name:<64}{ours:9.2} {unit}; {peer} {cost:.2}");
            }
        }
    }
}

/// A cliff needs more digits, or it would show as zero.
fn ratio(ratio: f64) -> String {
    format!("{ratio:.*}", if ratio < 0.1 { 4 } else { 2 })
}

/// Runs rounds that each start with another contender. Gives the costs by contender and by round.
fn take_turns(field: &mut [Contender]) -> Vec<Vec<Vec<f64>>> {
    let (began, mut results) = (Instant::now(), vec![Vec::new(); field.len()]);
    let mut rounds = 0;
    while !is_enough(rounds, began.elapsed()) {
        for turn in 0..field.len() {
            let index = (rounds + turn) % field.len();
            results[index].push(field[index].1());
        }
        rounds += 1;
    }
    results
}

/// A slow row gets fewer rounds, but always an odd number, so that a median is one of them.
fn is_enough(rounds: usize, elapsed: Duration) -> bool {
    let (least, seconds) = full_or_quick((5, 1.8), (3, 0.5));
    match options().rounds {
        Some(exactly) => rounds == exactly.get(),
        None => {
            rounds == 9 || rounds >= least && rounds % 2 == 1 && elapsed.as_secs_f64() > seconds
        }
    }
}
