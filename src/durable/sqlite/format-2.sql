-- This only adds, so that running programs that use format 1 can go on.
-- From now on the state 2 means 1, and the state 3 means 0.

-- When it was pushed and last claimed. Both are NULL for a task of format 1 until it is claimed.
ALTER TABLE pool_factory_tasks ADD created INTEGER;
ALTER TABLE pool_factory_tasks ADD claimed INTEGER;
-- The id that the task is known by, if it needed a later one to take its place in its key's line.
ALTER TABLE pool_factory_tasks ADD first_id INTEGER;
-- The most crashes that another task of its dead owner has been in.
ALTER TABLE pool_factory_tasks ADD peer_crashes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE pool_factory_tasks ADD is_unique INTEGER NOT NULL DEFAULT 0;
ALTER TABLE pool_factory_tasks ADD is_cancelled INTEGER NOT NULL DEFAULT 0;
-- Its owner is shutting down, so the end of that process is not a crash.
ALTER TABLE pool_factory_tasks ADD is_leaving INTEGER NOT NULL DEFAULT 0;

-- Any program may also insert is_unique.
ALTER TABLE pool_factory_inbox ADD is_unique INTEGER NOT NULL DEFAULT 0
    CONSTRAINT a_unique_task_has_a_key CHECK (is_unique = 0 OR is_unique = 1 AND key IS NOT NULL);
-- It has replaced its twins, and not_before is the earliest of their due times.
ALTER TABLE pool_factory_inbox ADD is_merged INTEGER NOT NULL DEFAULT 0;

-- The names of the queues that it serves, one on each line.
ALTER TABLE pool_factory_owners ADD queues TEXT;

-- The inbox takes its ids from the tasks, so that a task keeps its id.
UPDATE pool_factory_inbox SET id = id + (
    SELECT max(max(id), coalesce(
        (SELECT seq FROM sqlite_sequence WHERE name = 'pool_factory_tasks'), 0))
    FROM pool_factory_inbox);
INSERT INTO sqlite_sequence (name, seq) SELECT 'pool_factory_tasks', 0
    WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'pool_factory_tasks');
UPDATE sqlite_sequence SET seq = max(seq, coalesce((SELECT max(id) FROM pool_factory_inbox), 0))
    WHERE name = 'pool_factory_tasks';

CREATE TRIGGER pool_factory_inbox_id AFTER INSERT ON pool_factory_inbox BEGIN
    SELECT RAISE(ABORT, 'CHECK constraint failed: not_before_is_in_milliseconds')
        WHERE new.not_before BETWEEN 1000000000 AND 100000000000
            OR new.not_before BETWEEN 1000000000000000 AND 10000000000000000;
    -- The row is missing in a copy of the schema, and after all tables were emptied.
    INSERT INTO sqlite_sequence (name, seq)
        SELECT 'pool_factory_tasks', coalesce((SELECT max(id) FROM pool_factory_tasks), 0)
        WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'pool_factory_tasks');
    UPDATE sqlite_sequence SET seq = max(seq + 1, new.id) WHERE name = 'pool_factory_tasks';
    UPDATE pool_factory_inbox
        SET id = (SELECT seq FROM sqlite_sequence WHERE name = 'pool_factory_tasks')
        WHERE id = new.id
            AND id < (SELECT seq FROM sqlite_sequence WHERE name = 'pool_factory_tasks');
END;

CREATE INDEX pool_factory_inbox_key ON pool_factory_inbox (queue, key) WHERE key IS NOT NULL;
CREATE INDEX pool_factory_inbox_urgent ON pool_factory_inbox
    (queue, coalesce(priority, 0), (CASE WHEN not_before > created THEN not_before ELSE 0 END))
    WHERE coalesce(priority, 0) >= 0;
CREATE INDEX pool_factory_inbox_unmerged ON pool_factory_inbox (queue)
    WHERE is_unique AND NOT is_merged AND not_before > created;
CREATE INDEX pool_factory_tasks_retrying ON pool_factory_tasks (queue)
    WHERE state = 0 AND error IS NOT NULL;
CREATE INDEX pool_factory_tasks_renumbered ON pool_factory_tasks (queue, first_id)
    WHERE first_id IS NOT NULL;

CREATE TABLE pool_factory_queues (
    queue TEXT NOT NULL PRIMARY KEY,
    is_paused INTEGER NOT NULL DEFAULT 0,
    -- It changes when a running task is cancelled, which makes the owners look at theirs.
    cancels INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE pool_factory_schedules (
    queue TEXT NOT NULL,
    name TEXT NOT NULL,
    declared INTEGER NOT NULL,
    last_tick INTEGER,
    PRIMARY KEY (queue, name)
);

DELETE FROM pool_factory_version;
INSERT INTO pool_factory_version VALUES (2);
