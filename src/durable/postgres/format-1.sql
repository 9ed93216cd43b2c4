CREATE TABLE pool_factory_version (format bigint PRIMARY KEY);
INSERT INTO pool_factory_version VALUES (1);

-- Any program may insert queue, payload, key, priority and not_before.
-- All times are in milliseconds since 1970, UTC.
CREATE TABLE pool_factory_inbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue text COLLATE "C" NOT NULL CONSTRAINT queue_has_1_to_255_bytes
        CHECK (octet_length(queue) BETWEEN 1 AND 255),
    key text COLLATE "C" CONSTRAINT key_has_at_most_1024_bytes
        CHECK (octet_length(key) <= 1024),
    priority integer DEFAULT 0 CONSTRAINT priority_is_1_0_or_minus_1
        CHECK (priority IN (1, 0, -1)),
    not_before bigint,
    created bigint NOT NULL DEFAULT (date_part('epoch', statement_timestamp()) * 1000)::bigint,
    payload text NOT NULL CONSTRAINT payload_has_at_most_1_mib
        CHECK (octet_length(payload) <= 1048576)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX pool_factory_inbox_due
    ON pool_factory_inbox (queue, (CASE WHEN not_before > created THEN not_before ELSE 0 END), id);

-- state: 0 ready once due, 1 claimed, 2 claimed and running alone, 3 must run alone,
--        4 behind another task of its key, 5 dead letter.
CREATE TABLE pool_factory_tasks (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    due bigint NOT NULL,
    owner bigint,
    undecodable_since bigint,
    state integer NOT NULL,
    priority integer NOT NULL,
    failures integer NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    crashes_alone integer NOT NULL DEFAULT 0,
    queue text COLLATE "C" NOT NULL,
    key text COLLATE "C",
    error text,
    payload text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX pool_factory_tasks_due ON pool_factory_tasks (queue, state, priority, due, id);
CREATE INDEX pool_factory_tasks_key ON pool_factory_tasks (queue, key, state, id)
    WHERE key IS NOT NULL;
CREATE INDEX pool_factory_tasks_dead ON pool_factory_tasks (queue, id) WHERE state = 5;

CREATE TABLE pool_factory_owners (
    id bigint PRIMARY KEY,
    renewed bigint NOT NULL,
    doubted bigint,
    backend integer
);
