//! PostgreSQL's statements. Lists are arrays.
//!
//! A queue's size changes faster than the planner's statistics do. So each statement is written to
//! have one sensible plan, by way of an index, and the connection turns the other kinds of plan off.

use std::time::Duration;

use crate::durable::database::Dialect;

macro_rules! sql {
    // The server's clock, so that the clocks of the replicas do not matter.
    (@ NOW) => { "(date_part('epoch', statement_timestamp()) * 1000)::bigint" };
    // When a row of the inbox is due, or 0 if it was never delayed. An index has this expression.
    (@ DELAYED_TO) => { "(CASE WHEN not_before > created THEN not_before ELSE 0 END)" };
    // Behind a pooler the server process says nothing about its client.
    (@ BACKEND) => {
        "CASE WHEN current_setting('pool_factory.direct', true) = 'on' THEN pg_backend_pid() END"
    };
    (@ $text:literal) => { $text };
    ($($part:tt)*) => { concat!($(sql!(@ $part), " "),*) };
}

pub(in crate::durable) static DIALECT: Dialect = Dialect {
    poll: Duration::from_millis(200),
    has_leases: true,
    migrations: &[include_str!("format-1.sql")],

    // A scan of the catalog, because a lookup by name may use a cache that is older than our lock.
    has_tables: "SELECT count(*) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                 WHERE relname = 'pool_factory_version' AND nspname = ANY (current_schemas(false))",
    format: "SELECT max(format) FROM pool_factory_version",
    // The first number is "pool" in ASCII.
    lock_migration: Some("SELECT pg_advisory_xact_lock(1886351212, 0)"),
    lock_keys: Some(
        "SELECT pg_advisory_xact_lock(1886351212, 'pool_factory_tasks'::regclass::oid::integer)",
    ),
    announce: Some("SELECT pg_notify('pool_factory', queue) FROM unnest($1) AS new (queue)"),

    insert: sql!(
        "INSERT INTO pool_factory_tasks (queue, priority, due, payload, state)
         SELECT queue, priority," NOW "+ delay, payload, 0
         FROM unnest($1, $2, $3, $4) AS new (queue, priority, delay, payload)"
    ),
    insert_claimed: sql!(
        "INSERT INTO pool_factory_tasks (queue, priority, due, payload, state, owner)
         SELECT queue, priority," NOW "+ delay, payload, 1, $5
         FROM unnest($1, $2, $3, $4) AS new (queue, priority, delay, payload) RETURNING id"
    ),
    insert_keyed: sql!(
        "INSERT INTO pool_factory_inbox (queue, priority, not_before, payload, key)
         SELECT queue, priority," NOW "+ nullif(delay, 0), payload, key
         FROM unnest($1, $2, $3, $4, $5) AS new (queue, priority, delay, payload, key)"
    ),
    arrivals: sql!(
        "(SELECT id, 0, created, octet_length(payload), key FROM pool_factory_inbox
          WHERE queue = $1 AND" DELAYED_TO "BETWEEN 0 AND 0 ORDER BY" DELAYED_TO ", id LIMIT $2)
         UNION ALL
         (SELECT id, 1, not_before, octet_length(payload), key FROM pool_factory_inbox
          WHERE queue = $1 AND" DELAYED_TO "BETWEEN 1 AND" NOW "
          ORDER BY" DELAYED_TO ", id LIMIT $2)"
    ),
    admit: sql!(
        "INSERT INTO pool_factory_tasks (queue, key, priority, state, due, payload)
         SELECT queue, key, coalesce(priority, 0), CASE WHEN key IS NULL THEN 0 ELSE 4 END,
             least(due," NOW "), payload
         FROM unnest($1, $2) WITH ORDINALITY AS chosen (id, due, position),
             LATERAL (SELECT * FROM pool_factory_inbox WHERE id = chosen.id LIMIT 1) AS arrival
         ORDER BY position"
    ),
    delete_arrivals: "DELETE FROM pool_factory_inbox WHERE id = ANY ($1)",
    unblock: "UPDATE pool_factory_tasks SET state = 0 WHERE id = ANY (ARRAY (
                  SELECT id FROM unnest($2) AS freed (key), LATERAL (
                      SELECT id, state FROM pool_factory_tasks
                      WHERE queue = $1 AND key >= freed.key AND key <= freed.key
                      ORDER BY key, state, id LIMIT 1) AS head
                  WHERE state = 4))
              RETURNING priority",

    outlook: sql!(
        "SELECT ready[1], ready[2], ready[3],
             (SELECT 1 FROM pool_factory_tasks WHERE queue = name AND state = 3 LIMIT 1),
             (SELECT 1 FROM pool_factory_inbox WHERE queue = name AND" DELAYED_TO "<=" NOW "
              ORDER BY" DELAYED_TO "LIMIT 1),
             next -" NOW ",
             (SELECT not_before FROM pool_factory_inbox WHERE queue = name AND" DELAYED_TO ">" NOW "
              ORDER BY" DELAYED_TO "LIMIT 1) -" NOW "
         FROM unnest($1) WITH ORDINALITY AS served (name, position), LATERAL (
             SELECT
                 array_agg((SELECT 1 FROM pool_factory_tasks
                            WHERE queue = name AND state = 0 AND priority = level AND due <=" NOW "
                            ORDER BY due LIMIT 1)) AS ready,
                 min((SELECT due FROM pool_factory_tasks
                      WHERE queue = name AND state = 0 AND priority = level AND due >" NOW "
                      ORDER BY due LIMIT 1)) AS next
             FROM unnest(ARRAY[1, 0, -1]) AS level) AS levels
         ORDER BY position"
    ),
    claim: sql!(
        "UPDATE pool_factory_tasks SET state = $5, owner = $6 WHERE ctid = ANY (ARRAY (
             SELECT ctid FROM pool_factory_tasks
             WHERE queue = $1 AND state = $2 AND priority = $3 AND due <=" NOW "
             ORDER BY due, id LIMIT $4 FOR UPDATE SKIP LOCKED))
         RETURNING id, failures, crashes, crashes_alone, key, due," NOW "- undecodable_since,
             octet_length(payload), CASE WHEN octet_length(payload) <= $7 THEN payload END"
    ),
    mark_claimed: None,
    payloads: "SELECT id, payload FROM pool_factory_tasks WHERE id = ANY ($1)",
    delete: "DELETE FROM pool_factory_tasks WHERE id = ANY ($1) AND owner = $2",
    put_back: sql!(
        "UPDATE pool_factory_tasks AS old SET owner = NULL, state = new.state,
             failures = new.failures, crashes = new.crashes, crashes_alone = new.crashes_alone,
             due = coalesce(" NOW "+ delay, due), undecodable_since =" NOW "- undecodable_for,
             error = coalesce(new.error, old.error)
         FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9) AS new
             (id, owner, state, failures, crashes, crashes_alone, delay, undecodable_for, error)
         WHERE old.id = new.id AND old.owner = new.owner"
    ),
    end_isolation: "UPDATE pool_factory_tasks SET state = 1 WHERE id = $1 AND owner = $2",
    stray_claims: sql!(
        "SELECT id, failures, crashes, crashes_alone, key, owner," NOW "- undecodable_since, state
         FROM pool_factory_tasks WHERE queue = $1 AND state IN (1, 2)
             AND (owner = $2 OR owner <> ALL (ARRAY (SELECT id FROM pool_factory_owners)))"
    ),

    owners: sql!(
        "SELECT id," NOW "- renewed," NOW "- doubted,
             (backend IS NOT NULL AND NOT EXISTS (SELECT FROM pg_stat_get_activity(backend)))::integer
         FROM pool_factory_owners"
    ),
    add_owner: sql!(
        "INSERT INTO pool_factory_owners (id, renewed, backend) VALUES ($1," NOW "," BACKEND ")"
    ),
    renew_owner: sql!(
        "UPDATE pool_factory_owners SET renewed =" NOW ", doubted = NULL, backend =" BACKEND "
         WHERE id = $1 RETURNING id"
    ),
    doubt_owner: sql!(
        "UPDATE pool_factory_owners SET doubted =" NOW "WHERE id = (
             SELECT id FROM pool_factory_owners WHERE id = $1 AND doubted IS NULL
             FOR UPDATE SKIP LOCKED)"
    ),
    remove_owner: sql!(
        "DELETE FROM pool_factory_owners WHERE id = (
             SELECT id FROM pool_factory_owners WHERE id = $1 AND ($2 = 0 OR doubted <=" NOW "- $2)
             FOR UPDATE SKIP LOCKED)"
    ),

    stats: sql!(
        "SELECT
             count(*) FILTER (WHERE state IN (0, 3, 4))
                 + (SELECT count(*) FROM pool_factory_inbox WHERE queue = $1),
             count(*) FILTER (WHERE state IN (1, 2)),
             count(*) FILTER (WHERE state = 5),"
             NOW "- least(
                 min(due) FILTER (WHERE state IN (0, 3)),
                 (SELECT min(greatest(created, not_before)) FROM pool_factory_inbox
                  WHERE queue = $1 AND" DELAYED_TO "<=" NOW "))
         FROM pool_factory_tasks WHERE queue = $1"
    ),
    dead_letters: "SELECT id, failures, key, due, error, payload FROM pool_factory_tasks
                   WHERE queue = $1 AND state = 5 AND id > $2 ORDER BY id LIMIT $3",
    retry_dead: sql!(
        "UPDATE pool_factory_tasks SET state = CASE WHEN key IS NULL THEN 0 ELSE 4 END,
             due =" NOW ", failures = 0, crashes = 0, crashes_alone = 0, undecodable_since = NULL
         WHERE queue = $1 AND state = 5 AND id = $2 RETURNING key"
    ),
    delete_dead: "DELETE FROM pool_factory_tasks WHERE queue = $1 AND state = 5 AND id = $2
                  RETURNING id",
};
