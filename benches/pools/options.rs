//! The command line, and the sizes that follow from it and from the machine.

use std::num::NonZero;
use std::sync::{LazyLock, OnceLock};
use std::{fmt, thread};

pub const USAGE: &str = "\
Usage: cargo bench --bench pools -- [OPTION].. [WORD]..

A word picks the group of that name, or else the rows whose names contain it. Without a word,
every row runs.

  --list        Print the groups and their rows, and run nothing.
  --quick       Fewer tasks and rounds: a few seconds for each group.
  --rounds=N    Run exactly N rounds of each row, however long that takes.
  --one-core    Run on one core. It needs Linux and `taskset`.
  --niced       Keep every core busy, and have a thread of the lowest priority submit to the
                same pool in a loop. It needs Linux and `renice`. Groups that cannot have such
                a thread are left out, and so is the JDK.
  --chart       Also redraw docs/chart.svg.";

static OPTIONS: OnceLock<Options> = OnceLock::new();

#[derive(Default)]
pub struct Options {
    pub words: Vec<String>,
    pub rounds: Option<NonZero<usize>>,
    pub help: bool,
    pub list: bool,
    pub quick: bool,
    pub one_core: bool,
    pub niced: bool,
    pub chart: bool,
}

impl Options {
    pub fn parse(arguments: impl Iterator<Item = String>) -> Result<Self, String> {
        let mut options = Self::default();
        for argument in arguments {
            match argument.as_str() {
                // Cargo passes this one to every benchmark.
                "--bench" => {}
                "--help" => options.help = true,
                "--list" => options.list = true,
                "--quick" => options.quick = true,
                "--one-core" => options.one_core = true,
                "--niced" => options.niced = true,
                "--chart" => options.chart = true,
                _ if let Some(count) = argument.strip_prefix("--rounds=") => {
                    let count = count.parse().map_err(|error| format!("{argument}: {error}"))?;
                    options.rounds = Some(count);
                }
                _ if argument.starts_with('-') => {
                    return Err(format!("{argument} is not an option\n\n{USAGE}"));
                }
                _ => options.words.push(argument),
            }
        }
        if options.chart && (options.quick || options.one_core || options.niced) {
            return Err("--chart does not go with --quick, --one-core or --niced".into());
        }
        Ok(options)
    }

    pub fn install(self) -> &'static Self {
        OPTIONS.get_or_init(|| self)
    }
}

/// The first line of the output, so that a saved run says how it was made.
impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let length = if self.quick { "quick" } else { "full" };
        let niced = if self.niced { ", all busy, with a niced producer" } else { "" };
        write!(f, "A {length} run. Cores: {}{niced}.", cores())
    }
}

pub fn options() -> &'static Options {
    OPTIONS.get().expect("`main` installs the options first")
}

pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    *CORES
}

/// The unit of all thread and producer counts. One core gets the shapes of two, so that its rows
/// can be compared with theirs.
pub fn width() -> usize {
    cores().max(2)
}

/// The threads of a pool for blocking work. It is this crate's default limit.
pub fn blocking_threads() -> usize {
    (4 * cores()).max(64)
}

pub fn full_or_quick<T>(full: T, quick: T) -> T {
    if options().quick { quick } else { full }
}

/// How many tasks a round has. More cores get more, up to a limit that keeps the run short.
pub fn task_count(full: usize, quick: usize) -> usize {
    full_or_quick(full, quick) * (width() / 2).min(4)
}
