//! Running contenders in turns, and printing their medians.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

const ROUNDS: usize = 9;

/// A name, and a function that does the work once and gives its cost.
pub type Contender<'a> = (&'static str, Box<dyn FnMut() -> f64 + 'a>);

pub fn contender<'a>(name: &'static str, run: impl FnMut() -> f64 + 'a) -> Contender<'a> {
    (name, Box::new(run))
}

/// Nanoseconds for each of `count` things that `work` does.
pub fn ns_each(count: usize, work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_nanos() as f64 / count as f64
}

pub fn millis(work: impl FnOnce()) -> f64 {
    ns_each(1_000_000, work)
}

/// A cache line's way to another core and back. It decides much, and on a virtual machine it changes
/// as the host moves the cores around, so each row shows it.
fn core_round_trip() -> f64 {
    const TRIPS: usize = 2_000;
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
    pub name: String,
    pub unit: &'static str,
    /// This crate's comes first.
    pub medians: Vec<(&'static str, f64)>,
}

impl Row {
    pub fn ours(&self) -> f64 {
        self.medians[0].1
    }

    /// How many times as fast as the best peer this crate is.
    pub fn lead(&self) -> Option<f64> {
        self.medians[1..].iter().map(|(_, cost)| cost / self.ours()).min_by(f64::total_cmp)
    }
}

pub struct Races {
    filters: Vec<String>,
    pub rows: Vec<Row>,
}

impl Races {
    pub fn new(filters: Vec<String>) -> Self {
        Self { filters, rows: Vec::new() }
    }

    /// One round to warm up, and then `ROUNDS`, each starting with another contender. Lower is
    /// better. Gives the lead over the best peer, if the row was picked and has peers.
    pub fn run(
        &mut self,
        name: &str,
        unit: &'static str,
        mut field: Vec<Contender>,
    ) -> Option<f64> {
        if !self.filters.is_empty() && !self.filters.iter().any(|filter| name.contains(filter)) {
            return None;
        }
        let mut costs = vec![Vec::new(); field.len()];
        for round in 0..=ROUNDS {
            for turn in 0..field.len() {
                let index = (round + turn) % field.len();
                let cost = field[index].1();
                costs[index].extend((round > 0).then_some(cost));
            }
        }
        costs.iter_mut().for_each(|costs| costs.sort_by(f64::total_cmp));
        let medians = field.iter().zip(&costs).map(|((name, _), costs)| (*name, costs[ROUNDS / 2]));
        let row = Row { name: name.to_owned(), unit, medians: medians.collect() };

        let lead = row.lead();
        let trip = core_round_trip();
        println!(
            "\n{name}{} [cores {trip:.0} ns apart]",
            lead.map_or(String::new(), |lead| format!(": {lead:.2}x the best peer"))
        );
        for (index, ((who, median), costs)) in row.medians.iter().zip(&costs).enumerate() {
            let ratio =
                if index == 0 { String::new() } else { format!("{:8.2}x", median / row.ours()) };
            let (least, most) = (costs[0], costs[ROUNDS - 1]);
            println!("  {who:<22}{median:>10.2} {unit}{ratio:9}   ({least:.2} to {most:.2})");
        }
        self.rows.push(row);
        lead
    }
}
