//! PostgreSQL's dialect.
//!
//! A queue's size changes faster than the planner's statistics do. So each statement is written to
//! have one possible plan, by way of an index, and the connection turns the other kinds of plan off.
//! When the statistics show only a few rows, the planner takes reading a whole index for cheap. So a
//! row is found by a range and an order that only the right index can give, and is then changed
//! through its address, `ctid`.

use std::time::Duration;

use crate::durable::database::Dialect;

pub(in crate::durable) static DIALECT: Dialect = Dialect {
    poll: Duration::from_millis(200),
    has_server: true,
    migrations: &[include_str!("format-1.sql"), include_str!("format-2.sql")],
    parameter_sign: '$',
    has_arrays: true,
    fragments: FRAGMENTS,
    insert_from_json: "INSERT INTO pool_factory_inbox \
            (queue, key, is_unique, priority, created, not_before, payload) \
        SELECT queue, key, is_unique, priority, now, greatest(now + delay, at), payload \
        FROM json_to_record(CAST(CAST($1 AS text) AS json)) AS task (queue text, key text, \
            is_unique boolean, priority integer, clock_offset bigint, delay bigint, at bigint, \
            payload text), \
        LATERAL (SELECT CAST(date_part('epoch', statement_timestamp()) * 1000 AS bigint) \
            + clock_offset AS now) AS clock",
};

#[rustfmt::skip]
const FRAGMENTS: &[(&str, &str)] = &[
    // The server's clock, so that the clocks of the replicas do not matter.
    ("real_now", "CAST(date_part('epoch', statement_timestamp()) * 1000 AS bigint)"),
    ("micros_used", "CAST(date_part('epoch', clock_timestamp() - statement_timestamp()) * 1e6 AS bigint)"),
    ("least", "least"),
    ("greatest", "greatest"),
    ("position_in", "strpos"),

    ("values", "SELECT"),
    ("end_values", "FROM @lists"),
    ("from_lists", "FROM @lists"),
    ("and_lists", ", @lists"),
    ("for_each", "@lists, LATERAL"),
    ("with_own_id", "OVERRIDING SYSTEM VALUE"),

    ("address", "ctid"),
    ("task_has_id", "ctid = (SELECT ctid FROM pool_factory_tasks WHERE @id_is)"),
    ("arrival_has_id", "ctid = (SELECT ctid FROM pool_factory_inbox WHERE @id_is)"),
    ("id_is", "id >= :id AND id <= :id ORDER BY id LIMIT 1"),
    ("task_in_ids", "ctid = ANY (ARRAY (SELECT (SELECT ctid FROM pool_factory_tasks @each_id))"),
    ("arrival_in_ids", "ctid = ANY (ARRAY (SELECT (SELECT ctid FROM pool_factory_inbox @each_id))"),
    ("each_id", "WHERE id >= wanted AND id <= wanted ORDER BY id LIMIT 1) FROM unnest(:ids) AS wanted"),
    ("queue_is", "queue >= :queue AND queue <= :queue"),
    ("ready_from", "(due, id) >= (:from_time, :from_id)"),
    ("inbox_from", "(@delayed_to, id) >= (:from_time, :from_id)"),

    ("nobody", "NULL"),
    ("is_unclaimed", "TRUE"),
    ("is_claimed_in_queue", "queue = :queue AND state IN (@CLAIMED_STATES)"),
    ("is_claimed", "queue = ANY (ARRAY (@queues_in_tasks)) AND state IN (@CLAIMED_STATES)"),

    // Behind a pooler the server process says nothing about its client.
    ("and_backend_column", ", backend"),
    ("and_backend", ", CASE WHEN current_setting('pool_factory.direct', true) = 'on' THEN pg_backend_pid() END"),
    ("is_disconnected", "backend IS NOT NULL AND NOT EXISTS (SELECT FROM pg_stat_get_activity(backend))"),
    ("skip_locked", "FOR UPDATE SKIP LOCKED"),

    // The first number is "pool" in ASCII. Format 1 takes `store_lock` alone, for any work on keys.
    ("migration_lock", "1886351212, 0"),
    ("store_lock", "1886351212, CAST(@tasks_table AS integer)"),
    ("queue_lock", "hashtextextended(:queue, 2 * CAST(@tasks_table AS bigint))"),
    ("inbox_lock", "hashtextextended(:queue, 2 * CAST(@tasks_table AS bigint) + 1)"),
    ("tasks_table", "CAST(CAST('pool_factory_tasks' AS regclass) AS oid)"),
    ("got_inbox_lock", "(SELECT pg_try_advisory_xact_lock(@inbox_lock))"),

    // A scan of the catalog, because a lookup by name may use a cache that is older than our lock.
    ("table_exists", "EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                              WHERE relname = :table AND nspname = ANY (current_schemas(false)))"),
];
