//! The command line. Any argument may be a misplaced address with its password, so no error repeats one.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, CommandFactory, Parser, Subcommand};
use pool_factory::Priority;
use pool_factory::durable::{Filter, State};

pub const STATES: [State; 5] =
    [State::Waiting, State::Delayed, State::Retrying, State::Running, State::Dead];

const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];

/// Looks at the durable queues of a store, and mends them
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// A SQLite file, or a postgres:// URL
    #[arg(long, global = true, value_name = "ADDRESS", display_order = 100)]
    #[arg(env = "POOL_FACTORY_STORE", hide_env_values = true)]
    store: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show each queue and schedule, and what is wrong
    Queues {
        /// Print a JSON array, for scripts
        #[arg(long)]
        json: bool,
    },
    /// List the tasks of a queue, or show one in full with --id
    Tasks(Listing),
    /// Let dead letters and retrying tasks run now, and delayed ones with --state or --id
    Retry(Change),
    /// Delete tasks, and tell those that are running to stop
    Cancel(Change),
    /// Let no task of a queue start, on any replica, until it is resumed
    Pause {
        /// The name of the queue
        queue: String,
    },
    /// End a pause
    Resume {
        /// The name of the queue
        queue: String,
    },
    /// Store one task
    Push(NewTask),
    /// Create the store, or bring its tables to the current format
    Migrate,
}

#[derive(Args)]
pub struct Selection {
    /// The name of the queue
    pub queue: String,
    /// Only the tasks in this state
    #[arg(long, value_parser = one_of(&STATES, |state| state.to_string()))]
    pub state: Option<State>,
    /// Only the tasks with this key or unique key
    #[arg(long)]
    key: Option<String>,
    /// Only the task with this id
    #[arg(long)]
    pub id: Option<u64>,
    /// Only the tasks whose last error contains this text (case matters)
    // An empty shell variable must not select every task that has failed.
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
}

impl Selection {
    pub fn filter(&self) -> Filter {
        let mut filter = Filter::all();
        if let Some(state) = self.state {
            filter = filter.state(state);
        }
        if let Some(key) = &self.key {
            filter = filter.key(key);
        }
        if let Some(id) = self.id {
            filter = filter.id(id);
        }
        if let Some(text) = &self.error {
            filter = filter.error_contains(text);
        }
        filter
    }
}

#[derive(Args)]
pub struct Listing {
    #[command(flatten)]
    pub selection: Selection,
    /// Begin after the task with this id
    #[arg(long, value_name = "ID", default_value_t = 0, hide_default_value = true)]
    pub after: u64,
    /// Show at most this many tasks [default: 50, or all with --json]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    /// Print a JSON array, for scripts
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Change {
    #[command(flatten)]
    pub selection: Selection,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct NewTask {
    /// The name of the queue
    pub queue: String,
    /// One JSON value. Without it, or with -, standard input is read
    #[arg(allow_negative_numbers = true)]
    pub payload: Option<String>,
    /// Run it after the earlier tasks with this key
    #[arg(long)]
    pub key: Option<String>,
    /// Like --key, and also replace the waiting tasks with this unique key
    #[arg(long, value_name = "KEY", conflicts_with = "key")]
    pub unique_key: Option<String>,
    /// Start it no sooner than this, such as 90s or "1h 30m"
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub delay: Option<Duration>,
    /// A higher priority starts first
    #[arg(long, default_value = "normal", value_parser = one_of(&PRIORITIES, priority_name))]
    pub priority: Priority,
}

pub fn priority_name(priority: Priority) -> String {
    format!("{priority:?}").to_lowercase()
}

/// Reads one of the library's values by its name.
fn one_of<T: Copy + Send + Sync>(
    values: &'static [T],
    name: fn(T) -> String,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().map(|&value| name(value))).try_map(move |typed| {
        values.iter().copied().find(|&value| name(value) == typed).ok_or("it is not known")
    })
}

/// humantime's own errors quote the text.
fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "write it with a unit, like 90s, 15m, 2h or 3d")
}

/// Gives the store's address and the command. For help or a mistake, it prints that and exits.
pub fn parse() -> (PathBuf, Command) {
    let arguments = Arguments::try_parse().unwrap_or_else(|error| without_input(error).exit());
    let Some(address) = arguments.store else {
        let advice = "name the store with --store ADDRESS, or in POOL_FACTORY_STORE";
        Arguments::command().error(ErrorKind::MissingRequiredArgument, advice).exit()
    };
    (address, arguments.command)
}

/// Takes what was typed out of an error. The names of options and the suggestions of similar ones stay.
fn without_input(mut error: clap::Error) -> clap::Error {
    let typed = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    let Some(ContextValue::String(text)) = error.get(typed) else { return error };
    let is_option_name =
        text.starts_with('-') && text.chars().all(|it| it == '-' || it.is_ascii_lowercase());
    if !text.is_empty() && !is_option_name {
        error.insert(typed, ContextValue::String("...".into()));
        // These tips quote it again.
        error.remove(ContextKind::Suggested);
    }
    error
}
