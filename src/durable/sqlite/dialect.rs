//! SQLite's dialect. A statement that has lists among its parameters is run once for each position.

use std::time::Duration;

use crate::durable::database::Dialect;

pub(in crate::durable) static DIALECT: Dialect = Dialect {
    poll: Duration::from_millis(50),
    has_server: false,
    migrations: &[include_str!("format-1.sql"), include_str!("format-2.sql")],
    parameter_sign: '?',
    has_arrays: false,
    fragments: FRAGMENTS,
    insert_from_json: "INSERT INTO pool_factory_inbox \
            (queue, key, is_unique, priority, created, not_before, payload) \
        SELECT json_extract(task, '$.queue'), json_extract(task, '$.key'), \
            json_extract(task, '$.is_unique'), json_extract(task, '$.priority'), now, \
            max(now + json_extract(task, '$.delay'), json_extract(task, '$.at')), \
            json_extract(task, '$.payload') \
        FROM (SELECT task, CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) \
            + json_extract(task, '$.clock_offset') AS now FROM (SELECT ? AS task))",
};

#[rustfmt::skip]
const FRAGMENTS: &[(&str, &str)] = &[
    ("real_now", "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"),
    // Deleted rows leave no trace in an index, so no look is ever slow.
    ("micros_used", "0"),
    ("least", "min"),
    ("greatest", "max"),
    ("position_in", "instr"),

    ("values", "VALUES ("),
    ("end_values", ")"),
    ("from_lists", ""),
    ("and_lists", ""),
    ("for_each", ""),
    ("with_own_id", ""),

    ("address", "id"),
    ("task_has_id", "id = :id"),
    ("arrival_has_id", "id = :id"),
    ("task_in_ids", "id IN (SELECT value FROM json_each(:ids))"),
    ("arrival_in_ids", "@task_in_ids"),
    ("queue_is", "queue = :queue"),
    ("ready_from", "due >= :from_time"),
    ("inbox_from", "@delayed_to >= :from_time"),

    ("nobody", "-9000000000000000000"),
    // A query must repeat the condition of a partial index to use it. A `+` hides a column from indexes.
    ("is_unclaimed", "owner < 0"),
    ("is_claimed_in_queue", "owner >= 0 AND +queue = :queue"),
    ("is_claimed", "owner >= 0"),

    ("and_backend_column", ""),
    ("and_backend", ""),
    ("is_disconnected", "FALSE"),
    ("skip_locked", ""),
    ("got_inbox_lock", "TRUE"),

    ("table_exists", "EXISTS (SELECT 1 FROM sqlite_master WHERE name = :table)"),
];
