-- This only adds, so that running programs that use format 1 can go on.
-- From now on the state 2 means 1, and the state 3 means 0.

-- Running programs lock these tables in either order. To avoid a deadlock, this waits only briefly
-- while it holds one, and then lets go and tries again.
DO $$
DECLARE
    patience text := current_setting('lock_timeout');
    has_inbox boolean;
BEGIN
    FOR try IN 1..50 LOOP
        BEGIN
            has_inbox := false;
            LOCK pool_factory_inbox;
            has_inbox := true;
            PERFORM set_config('lock_timeout', '50ms', true);
            LOCK pool_factory_tasks, pool_factory_owners;
            PERFORM set_config('lock_timeout', patience, true);
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            IF NOT has_inbox OR try = 50 THEN RAISE; END IF;
            PERFORM pg_sleep(0.02);
        END;
    END LOOP;
END $$;

ALTER TABLE pool_factory_tasks
    -- When it was pushed and last claimed. Both are NULL for a task of format 1 until it is claimed.
    ADD created bigint,
    ADD claimed bigint,
    -- The id that the task is known by, if it needed a later one to take its place in its key's line.
    ADD first_id bigint,
    -- The most crashes that another task of its dead owner has been in.
    ADD peer_crashes integer NOT NULL DEFAULT 0,
    ADD is_unique boolean NOT NULL DEFAULT false,
    ADD is_cancelled boolean NOT NULL DEFAULT false,
    -- Its owner is shutting down, so the end of that process is not a crash.
    ADD is_leaving boolean NOT NULL DEFAULT false;

-- Any program may also insert is_unique.
ALTER TABLE pool_factory_inbox
    ADD is_unique boolean NOT NULL DEFAULT false,
    -- It has replaced its twins, and not_before is the earliest of their due times.
    ADD is_merged boolean NOT NULL DEFAULT false,
    ALTER id DROP IDENTITY;

-- The names of the queues that it serves, one on each line.
ALTER TABLE pool_factory_owners ADD queues text;

-- The inbox takes its ids from the tasks, so that a task keeps its id. The right to insert must
-- remain all that a program needs.
ALTER TABLE pool_factory_inbox ALTER id SET DEFAULT nextval('pool_factory_tasks_id_seq');
GRANT USAGE ON SEQUENCE pool_factory_tasks_id_seq TO PUBLIC;
UPDATE pool_factory_inbox SET id = id + (
    SELECT greatest(nextval('pool_factory_tasks_id_seq'), max(id)) FROM pool_factory_inbox);
SELECT setval('pool_factory_tasks_id_seq', max(id)) FROM pool_factory_inbox;

ALTER TABLE pool_factory_inbox
    ADD CONSTRAINT not_before_is_in_milliseconds CHECK (
        not_before NOT BETWEEN 1000000000 AND 100000000000
        AND not_before NOT BETWEEN 1000000000000000 AND 10000000000000000) NOT VALID,
    ADD CONSTRAINT a_unique_task_has_a_key CHECK (key IS NOT NULL OR NOT is_unique) NOT VALID;

CREATE INDEX pool_factory_inbox_key ON pool_factory_inbox (queue, key, id) WHERE key IS NOT NULL;
CREATE INDEX pool_factory_inbox_urgent ON pool_factory_inbox
    (queue, coalesce(priority, 0), (CASE WHEN not_before > created THEN not_before ELSE 0 END), id)
    WHERE coalesce(priority, 0) >= 0;
CREATE INDEX pool_factory_inbox_unmerged ON pool_factory_inbox (queue, id)
    WHERE is_unique AND NOT is_merged AND not_before > created;
CREATE INDEX pool_factory_tasks_retrying ON pool_factory_tasks (queue, id)
    WHERE state = 0 AND error IS NOT NULL;
CREATE INDEX pool_factory_tasks_renumbered ON pool_factory_tasks (queue, first_id)
    WHERE first_id IS NOT NULL;

CREATE TABLE pool_factory_queues (
    queue text COLLATE "C" PRIMARY KEY,
    is_paused boolean NOT NULL DEFAULT false,
    -- It changes when a running task is cancelled, which makes the owners look at theirs.
    cancels bigint NOT NULL DEFAULT 0
);

CREATE TABLE pool_factory_schedules (
    queue text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    declared bigint NOT NULL,
    last_tick bigint,
    PRIMARY KEY (queue, name)
);

-- Whoever may use the tasks may use the new tables in the same ways.
DO $$
DECLARE
    given record;
BEGIN
    FOR given IN
        SELECT grantee, privilege_type FROM pg_class,
            aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'pool_factory_tasks'::regclass
    LOOP
        EXECUTE format('GRANT %s ON pool_factory_queues, pool_factory_schedules TO %s',
            given.privilege_type,
            CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END);
    END LOOP;
END $$;

DELETE FROM pool_factory_version;
INSERT INTO pool_factory_version VALUES (2);
