CREATE TABLE pool_factory_version (format INTEGER NOT NULL);
INSERT INTO pool_factory_version VALUES (1);

-- Any program may insert queue, payload, key, priority and not_before.
-- All times are in milliseconds since 1970, UTC.
CREATE TABLE pool_factory_inbox (
    id INTEGER PRIMARY KEY,
    queue TEXT NOT NULL CONSTRAINT queue_has_1_to_255_bytes
        CHECK (typeof(queue) = 'text' AND length(CAST(queue AS BLOB)) BETWEEN 1 AND 255),
    key TEXT CONSTRAINT key_has_at_most_1024_bytes
        CHECK (key IS NULL OR typeof(key) = 'text' AND length(CAST(key AS BLOB)) <= 1024),
    priority INTEGER DEFAULT 0 CONSTRAINT priority_is_1_0_or_minus_1
        CHECK (priority IN (1, 0, -1)),
    not_before INTEGER CONSTRAINT not_before_is_in_milliseconds
        CHECK (typeof(not_before) IN ('null', 'integer')),
    created INTEGER NOT NULL
        DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)),
    payload TEXT NOT NULL CONSTRAINT payload_has_at_most_1_mib
        CHECK (length(CAST(payload AS BLOB)) <= 1048576)
);
CREATE INDEX pool_factory_inbox_due
    ON pool_factory_inbox (queue, (CASE WHEN not_before > created THEN not_before ELSE 0 END));

-- state: 0 ready once due, 1 claimed, 2 claimed and running alone, 3 must run alone,
--        4 behind another task of its key, 5 dead letter.
CREATE TABLE pool_factory_tasks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    queue TEXT NOT NULL,
    key TEXT,
    priority INTEGER NOT NULL,
    state INTEGER NOT NULL,
    due INTEGER NOT NULL,
    -- Nobody, in as many bytes as an owner takes, so that a claim changes the row in place.
    owner INTEGER NOT NULL DEFAULT -9000000000000000000,
    failures INTEGER NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    crashes_alone INTEGER NOT NULL DEFAULT 0,
    undecodable_since INTEGER,
    error TEXT,
    payload TEXT NOT NULL
);
CREATE INDEX pool_factory_tasks_due ON pool_factory_tasks (queue, state, priority, due)
    WHERE owner < 0;
CREATE INDEX pool_factory_tasks_claimed ON pool_factory_tasks (owner) WHERE owner >= 0;
CREATE INDEX pool_factory_tasks_key ON pool_factory_tasks (queue, key, state) WHERE key IS NOT NULL;
CREATE INDEX pool_factory_tasks_dead ON pool_factory_tasks (queue) WHERE state = 5;

CREATE TABLE pool_factory_owners (
    id INTEGER PRIMARY KEY,
    renewed INTEGER NOT NULL,
    doubted INTEGER
);
