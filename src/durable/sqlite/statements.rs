//! SQLite's statements. One that has lists among its parameters is run once for each position.

use std::time::Duration;

use crate::durable::database::Dialect;

macro_rules! sql {
    // A query must repeat the condition of a partial index to use it.
    (@ UNCLAIMED) => { "pool_factory_tasks WHERE owner < 0 AND queue = ?1" };
    (@ CLAIMED) => { "pool_factory_tasks WHERE owner >= 0 AND +queue = ?1" };
    (@ NOW) => { "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)" };
    // When a row of the inbox is due, or 0 if it was never delayed. An index has this expression.
    (@ DELAYED_TO) => { "(CASE WHEN not_before > created THEN not_before ELSE 0 END)" };
    (@ $text:literal) => { $text };
    ($($part:tt)*) => { concat!($(sql!(@ $part), " "),*) };
}

pub(in crate::durable) static DIALECT: Dialect = Dialect {
    poll: Duration::from_millis(50),
    has_leases: false,
    migrations: &[include_str!("format-1.sql")],

    has_tables: "SELECT count(*) FROM sqlite_master WHERE name = 'pool_factory_version'",
    format: "SELECT max(format) FROM pool_factory_version",
    lock_migration: None,
    lock_keys: None,
    announce: None,

    insert: sql!(
        "INSERT INTO pool_factory_tasks (queue, priority, due, payload, state)
         VALUES (?1, ?2," NOW "+ ?3, ?4, 0)"
    ),
    insert_claimed: sql!(
        "INSERT INTO pool_factory_tasks (queue, priority, due, payload, state, owner)
         VALUES (?1, ?2," NOW "+ ?3, ?4, 1, ?5) RETURNING id"
    ),
    insert_keyed: sql!(
        "INSERT INTO pool_factory_inbox (queue, priority, not_before, payload, key)
         VALUES (?1, ?2," NOW "+ nullif(?3, 0), ?4, ?5)"
    ),
    arrivals: sql!(
        "SELECT * FROM (
             SELECT id, 0, created, octet_length(payload), key FROM pool_factory_inbox
             WHERE queue = ?1 AND" DELAYED_TO "= 0 ORDER BY id LIMIT ?2)
         UNION ALL SELECT * FROM (
             SELECT id, 1, not_before, octet_length(payload), key FROM pool_factory_inbox
             WHERE queue = ?1 AND" DELAYED_TO "BETWEEN 1 AND" NOW "
             ORDER BY" DELAYED_TO ", id LIMIT ?2)"
    ),
    admit: sql!(
        "INSERT INTO pool_factory_tasks (queue, key, priority, state, due, payload)
         SELECT queue, key, coalesce(priority, 0), iif(key IS NULL, 0, 4), min(?2," NOW "), payload
         FROM pool_factory_inbox WHERE id = ?1"
    ),
    delete_arrivals: "DELETE FROM pool_factory_inbox WHERE id IN (SELECT value FROM json_each(?1))",
    unblock: "UPDATE pool_factory_tasks SET state = 0 WHERE state = 4 AND id = (
                  SELECT id FROM pool_factory_tasks INDEXED BY pool_factory_tasks_key
                  WHERE queue = ?1 AND key = CAST(?2 AS TEXT) ORDER BY state, id LIMIT 1)
              RETURNING priority",

    outlook: sql!(
        "SELECT
             EXISTS (SELECT 1 FROM" UNCLAIMED "AND state = 0 AND priority = 1 AND due <= now),
             EXISTS (SELECT 1 FROM" UNCLAIMED "AND state = 0 AND priority = 0 AND due <= now),
             EXISTS (SELECT 1 FROM" UNCLAIMED "AND state = 0 AND priority = -1 AND due <= now),
             EXISTS (SELECT 1 FROM" UNCLAIMED "AND state = 3),
             EXISTS (SELECT 1 FROM pool_factory_inbox WHERE queue = ?1 AND" DELAYED_TO "<= now),
             (SELECT min(due) FROM" UNCLAIMED "AND state = 0 AND priority IN (1, 0, -1) AND due > now) - now,
             (SELECT not_before FROM pool_factory_inbox WHERE queue = ?1 AND" DELAYED_TO "> now
              ORDER BY" DELAYED_TO "LIMIT 1) - now
         FROM (SELECT" NOW "+ 0 AS now)"
    ),
    // Two statements are a third quicker than one with `RETURNING`, and nobody can write in between.
    claim: sql!(
        "SELECT id, failures, crashes, crashes_alone, key, due," NOW "- undecodable_since,
             octet_length(payload), iif(octet_length(payload) <= ?7, payload, NULL)
         FROM" UNCLAIMED "AND state = ?2 AND priority = ?3 AND due <=" NOW "
         ORDER BY due, id LIMIT ?4"
    ),
    mark_claimed: Some(sql!(
        "UPDATE pool_factory_tasks SET state = ?5, owner = ?6 WHERE id IN (
             SELECT id FROM" UNCLAIMED "AND state = ?2 AND priority = ?3
             ORDER BY due, id LIMIT ?4)"
    )),
    payloads: "SELECT id, payload FROM pool_factory_tasks
               WHERE id IN (SELECT value FROM json_each(?1))",
    delete: "DELETE FROM pool_factory_tasks
             WHERE id IN (SELECT value FROM json_each(?1)) AND +owner = ?2",
    put_back: sql!(
        "UPDATE pool_factory_tasks SET owner = -9000000000000000000,
             state = ?3, failures = ?4, crashes = ?5,
             crashes_alone = ?6, due = coalesce(" NOW "+ ?7, due), undecodable_since =" NOW "- ?8,
             error = coalesce(?9, error)
         WHERE id = ?1 AND owner = ?2"
    ),
    end_isolation: "UPDATE pool_factory_tasks SET state = 1 WHERE id = ?1 AND owner = ?2",
    stray_claims: sql!(
        "SELECT id, failures, crashes, crashes_alone, key, owner," NOW "- undecodable_since, state
         FROM" CLAIMED "
             AND (owner = ?2 OR owner NOT IN (SELECT id FROM pool_factory_owners))"
    ),

    owners: sql!("SELECT id," NOW "- renewed," NOW "- doubted, 0 FROM pool_factory_owners"),
    add_owner: sql!("INSERT INTO pool_factory_owners (id, renewed) VALUES (?1," NOW ")"),
    renew_owner: sql!("UPDATE pool_factory_owners SET renewed =" NOW "WHERE id = ?1 RETURNING id"),
    doubt_owner: sql!("UPDATE pool_factory_owners SET doubted =" NOW "WHERE id = ?1"),
    remove_owner: sql!(
        "DELETE FROM pool_factory_owners WHERE id = ?1 AND (?2 = 0 OR doubted <=" NOW "- ?2)"
    ),

    stats: sql!(
        "SELECT
             (SELECT count(*) FROM" UNCLAIMED "AND state IN (0, 3, 4))
                 + (SELECT count(*) FROM pool_factory_inbox WHERE queue = ?1),
             (SELECT count(*) FROM" CLAIMED "),
             (SELECT count(*) FROM pool_factory_tasks WHERE queue = ?1 AND state = 5),"
             NOW "- (SELECT min(due) FROM (
                 SELECT min(due) AS due FROM" UNCLAIMED "AND state IN (0, 3) AND priority IN (1, 0, -1)
                 UNION ALL SELECT * FROM (SELECT created FROM pool_factory_inbox
                     WHERE queue = ?1 AND" DELAYED_TO "= 0 ORDER BY id LIMIT 1)
                 UNION ALL SELECT * FROM (SELECT not_before FROM pool_factory_inbox
                     WHERE queue = ?1 AND" DELAYED_TO "> 0 ORDER BY" DELAYED_TO "LIMIT 1)))"
    ),
    dead_letters: "SELECT id, failures, key, due, error, payload
                   FROM pool_factory_tasks INDEXED BY pool_factory_tasks_dead
                   WHERE queue = ?1 AND state = 5 AND id > ?2 ORDER BY id LIMIT ?3",
    retry_dead: sql!(
        "UPDATE pool_factory_tasks SET state = iif(key IS NULL, 0, 4), due =" NOW ", failures = 0,
             crashes = 0, crashes_alone = 0, undecodable_since = NULL
         WHERE queue = ?1 AND state = 5 AND id = ?2 RETURNING key"
    ),
    delete_dead: "DELETE FROM pool_factory_tasks WHERE queue = ?1 AND state = 5 AND id = ?2
                  RETURNING id",
};
