//! This crate, as shipped, beside its peers: `cargo bench --bench pools -- --help`.
//!
//! `options` reads the command line, `race` runs and prints a row, `peers` has the pools, `tasks`
//! has what they run, and `conditions` has what else the machine does meanwhile. The rest are rows.

mod blocking;
mod busy;
mod chart;
mod conditions;
mod draining;
mod extras;
mod jdk;
mod keyed;
mod mixed;
mod options;
mod peers;
mod priorities;
mod race;
mod replies;
mod scoped;
mod tasks;
mod throughput;
mod timers;
mod trickle;

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, thread};

use metrics_exporter_prometheus::PrometheusBuilder;

use crate::options::Options;
use crate::race::Races;

/// A name, and a function that offers its rows.
type Group = (&'static str, fn(&mut Races));

const GROUPS: &[Group] = &[
    ("mixed", mixed::empty),
    ("work", mixed::working),
    ("busy", busy::calls),
    ("niced", busy::niced),
    ("blocking", blocking::run),
    ("trickle", trickle::run),
    ("execute", throughput::execute),
    ("shapes", throughput::shapes),
    ("handles", throughput::handles),
    ("replies", replies::run),
    ("bounded", throughput::bounded),
    ("compute", throughput::compute),
    ("timers", timers::run),
    ("keys", keyed::run),
    ("priority", priorities::run),
];

/// These cannot have a niced producer: they measure a pool that is idle or closing, or a peer that
/// has no `execute`.
const UNDISTURBED_GROUPS: &[Group] = &[
    ("idle", trickle::idle),
    ("scope", scoped::run),
    ("extras", extras::run),
    ("drain", draining::drain),
    ("deadline", draining::deadline),
    ("scale", draining::scale),
];

/// It comes last, because its pools are never stopped.
const LAST_GROUP: Group = ("nested", throughput::nested);

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let options = Options::parse(env::args().skip(1))?.install();
    if options.help {
        println!("{}", options::USAGE);
        return Ok(());
    }
    if options.one_core && options::cores() > 1 {
        return conditions::rerun_on_one_core()?.then_some(()).ok_or("the run failed".into());
    }

    // A service has a recorder, and an exporter that tidies its histograms.
    let recorder = PrometheusBuilder::new().install_recorder()?;
    thread::spawn(move || {
        loop {
            thread::sleep(Duration::from_secs(5));
            recorder.run_upkeep();
        }
    });

    println!("{options}");
    let undisturbed = if options.niced { &[] } else { UNDISTURBED_GROUPS };
    let races = Races::hold(&[GROUPS, undisturbed, &[LAST_GROUP]].concat())?;
    races.print_leads();

    if options.chart {
        fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/chart.svg"), chart::draw(&races)?)?;
    }
    Ok(())
}
