//! Turning a statement's template into the SQL of one database, so that it is written only once.
//!
//! In a template, `:name` is a parameter and `@name` is a fragment. A parameter that is a list stands
//! for one item of it, and the statement acts once for each position. The fragments that both
//! databases share are in [`SHARED`]. Each dialect defines these:
//!
//! | Fragment | Meaning |
//! |---|---|
//! | `real_now`, `micros_used` | The database's clock; how long the statement has taken so far |
//! | `least`, `greatest`, `position_in` | Functions whose names differ |
//! | `values` .. `end_values` | The row that an `INSERT` makes for each position of the lists |
//! | `from_lists`, `and_lists`, `for_each` | Where the lists enter: alone, after a table, before a subquery |
//! | `with_own_id` | Lets an `INSERT` choose the id |
//! | `address` | The column by which a row is reached fastest |
//! | `task_has_id`, `arrival_has_id` | The row of the tasks, or of the inbox, with the id `:id` |
//! | `task_in_ids`, `arrival_in_ids` | The rows with one of the ids in the set `:ids` |
//! | `queue_is` | The rows of `:queue`, for an `ORDER BY queue, id` |
//! | `ready_from`, `inbox_from` | The rows from the position `:from_time`, `:from_id` on |
//! | `nobody`, `is_unclaimed`, `is_claimed`, `is_claimed_in_queue` | Whether a task has an owner |
//! | `and_backend_column`, `and_backend`, `is_disconnected` | An owner's process on the server |
//! | `skip_locked`, `got_inbox_lock`, and the names that end in `_lock` | See `locks.rs` |
//! | `table_exists` | Whether there is a table called `:table` |
//!
//! A condition that must not be used to pick an index is written as `(condition) IS TRUE`.

use std::collections::HashMap;
use std::fmt::Write as _;

use crate::durable::database::Dialect;
use crate::sync::Mutex;
use crate::sys::fork::PerProcess;

#[rustfmt::skip]
const SHARED: &[(&str, &str)] = &[
    // The column `state`. Only programs that use format 1 write 2 and 3.
    ("READY", "0"),
    ("CLAIMED", "1"),
    ("READY_IN_FORMAT_1", "3"),
    ("BLOCKED", "4"),
    ("DEAD", "5"),
    ("CLAIMED_STATES", "1, 2"),
    ("WAITING_STATES", "0, 3, 4"),

    ("now", "(@real_now + :clock_offset)"),
    // When a row of the inbox is due, or 0 if it was never delayed. Two indexes have this expression.
    ("delayed_to", "(CASE WHEN not_before > created THEN not_before ELSE 0 END)"),
    // When a row of the inbox is due, or was.
    ("arrival_due", "(CASE WHEN not_before > created OR is_merged THEN not_before ELSE created END)"),
    // The conditions of two partial indexes.
    ("is_retrying", "state = @READY AND error IS NOT NULL"),
    ("is_unmerged", "is_unique AND NOT is_merged AND not_before > created"),
    // With `ORDER BY key`, only an index of keys can serve this. A key from SQLite may not be UTF-8.
    ("key_is", "key >= CAST(:key AS text) AND key <= CAST(:key AS text)"),
    ("is_paused", "EXISTS (SELECT 1 FROM pool_factory_queues WHERE queue = :queue AND is_paused)"),
    // These step from one name to the next, and so do not read the rows in between.
    ("queues_in_tasks", "WITH RECURSIVE found (name) AS (
         SELECT (SELECT queue FROM pool_factory_tasks WHERE @is_unclaimed ORDER BY queue LIMIT 1)
         UNION ALL SELECT (SELECT queue FROM pool_factory_tasks
                           WHERE @is_unclaimed AND queue > name ORDER BY queue LIMIT 1)
         FROM found WHERE name IS NOT NULL) SELECT name FROM found"),
    ("queues_in_inbox", "WITH RECURSIVE found (name) AS (
         SELECT (SELECT queue FROM pool_factory_inbox ORDER BY queue LIMIT 1)
         UNION ALL SELECT (SELECT queue FROM pool_factory_inbox WHERE queue > name ORDER BY queue LIMIT 1)
         FROM found WHERE name IS NOT NULL) SELECT name FROM found"),
];

pub(super) struct Compiled {
    pub(super) sql: String,
    /// The names of the parameters, in the order of their numbers.
    pub(super) names: Vec<String>,
}

/// What has been compiled, for a dialect without arrays and for one with them. The templates are few,
/// so nothing is ever freed.
static COMPILED: PerProcess<[Mutex<HashMap<String, &'static Compiled>>; 2]> = PerProcess::new();

/// `is_list` is asked only the first time, so it must give the same answers for the same template.
pub(super) fn compile(
    dialect: &Dialect,
    template: &str,
    is_list: impl Fn(&str) -> bool,
) -> &'static Compiled {
    let mut known = COMPILED.get()[usize::from(dialect.has_arrays)].lock();
    if let Some(compiled) = known.get(template) {
        return compiled;
    }
    let is_array = |name: &str| dialect.has_arrays && is_list(name);
    let mut names: Vec<String> = Vec::new();
    let sql = replace_words(&expand(dialect, template), ':', |name| {
        if !names.iter().any(|known| known == name) {
            names.push(name.into());
        }
        let number = names.iter().position(|known| known == name).unwrap_or_default() + 1;
        let prefix = if is_array(name) { "item" } else { &dialect.parameter_sign.to_string() };
        format!("{prefix}{number}")
    });

    let (mut arrays, mut columns) = (String::new(), String::new());
    for (number, _) in (1..).zip(&names).filter(|(_, name)| is_array(name)) {
        let comma = if arrays.is_empty() { "" } else { ", " };
        let _ = write!(arrays, "{comma}{}{number}", dialect.parameter_sign);
        let _ = write!(columns, "{comma}item{number}");
    }
    let sql = sql.replace("@lists", &format!("unnest({arrays}) AS lists ({columns})"));
    let sql = sql.split_whitespace().collect::<Vec<_>>().join(" ");
    let compiled = Box::leak(Box::new(Compiled { sql, names }));
    known.insert(template.into(), compiled);
    compiled
}

/// Replaces all fragments but `@lists`, which depends on the parameters.
fn expand(dialect: &Dialect, template: &str) -> String {
    replace_words(template, '@', |name| {
        match dialect.fragments.iter().chain(SHARED).find(|(known, _)| *known == name) {
            Some((_, fragment)) => expand(dialect, fragment),
            None if name == "lists" => "@lists".into(),
            None => panic!("there is no fragment @{name}"),
        }
    })
}

/// Replaces each `sign` and the word after it.
fn replace_words(text: &str, sign: char, mut replace: impl FnMut(&str) -> String) -> String {
    let mut pieces = text.split(sign);
    let mut result = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        result += &replace(&piece[..piece.len() - rest.len()]);
        result += rest;
    }
    result
}
