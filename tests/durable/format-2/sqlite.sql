PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE pool_factory_version (format INTEGER NOT NULL);
INSERT INTO pool_factory_version VALUES(2);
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
, is_unique INTEGER NOT NULL DEFAULT 0
    CONSTRAINT a_unique_task_has_a_key CHECK (is_unique = 0 OR is_unique = 1 AND key IS NOT NULL), is_merged INTEGER NOT NULL DEFAULT 0);
INSERT INTO pool_factory_inbox VALUES(8,'paused','scheduleoften',0,1700000102024,1700000102024,'"tick"',1,0);
INSERT INTO pool_factory_inbox VALUES(12,'jobs','k',0,1700000102086,1700000102086,'"key in inbox"',0,0);
INSERT INTO pool_factory_inbox VALUES(13,'jobs','k',0,17468000102127,1700000102126,'"far with key"',0,0);
INSERT INTO pool_factory_inbox VALUES(14,'jobs','u',0,1700000102130,1700000102130,'"replaced twin"',1,0);
INSERT INTO pool_factory_inbox VALUES(15,'jobs','u',0,1700000102131,1700000102131,'"unique"',1,0);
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
, created INTEGER, claimed INTEGER, first_id INTEGER, peer_crashes INTEGER NOT NULL DEFAULT 0, is_unique INTEGER NOT NULL DEFAULT 0, is_cancelled INTEGER NOT NULL DEFAULT 0, is_leaving INTEGER NOT NULL DEFAULT 0);
INSERT INTO pool_factory_tasks VALUES(1,'jobs',NULL,0,1,1700000100093,1317057327967358106,0,0,0,NULL,NULL,'"leaving"',1700000100093,1700000100122,NULL,0,0,0,1);
INSERT INTO pool_factory_tasks VALUES(2,'jobs',NULL,0,5,1700000100261,-9000000000000000000,1,0,0,NULL,'refused','"dead"',1700000100173,1700000100250,NULL,0,0,0,0);
INSERT INTO pool_factory_tasks VALUES(3,'jobs','c',0,1,1700000100175,969584263104356961,0,0,0,NULL,NULL,'"cancelled"',1700000100175,1700000100250,NULL,0,0,1,0);
INSERT INTO pool_factory_tasks VALUES(5,'jobs','k',0,1,1700000100188,969584263104356961,0,0,0,NULL,NULL,'"key claimed"',1700000100188,1700000100250,NULL,0,0,0,0);
INSERT INTO pool_factory_tasks VALUES(6,'jobs','k',0,4,1700000100191,-9000000000000000000,0,0,0,NULL,NULL,'"key blocked"',1700000100191,1700000100191,NULL,0,0,0,0);
INSERT INTO pool_factory_tasks VALUES(7,'jobs','k',0,4,1700000101681,-9000000000000000000,0,0,0,NULL,NULL,'"key renumbered"',1700000100180,1700000100180,4,0,0,0,0);
INSERT INTO pool_factory_tasks VALUES(9,'jobs',NULL,0,0,1700000105079,-9000000000000000000,1,0,0,NULL,'refused','"retry"',1700000102053,1700000102053,NULL,0,0,0,0);
INSERT INTO pool_factory_tasks VALUES(10,'jobs',NULL,1,0,1700000102081,-9000000000000000000,0,0,0,NULL,NULL,'"plain"',1700000102081,1700000102081,NULL,0,0,0,0);
INSERT INTO pool_factory_tasks VALUES(11,'jobs',NULL,0,0,17468000102086,-9000000000000000000,0,0,0,NULL,NULL,'"far"',1700000102085,1700000102085,NULL,0,0,0,0);
CREATE TABLE pool_factory_owners (
    id INTEGER PRIMARY KEY,
    renewed INTEGER NOT NULL,
    doubted INTEGER
, queues TEXT);
INSERT INTO pool_factory_owners VALUES(969584263104356961,1700000100208,NULL,'');
INSERT INTO pool_factory_owners VALUES(1317057327967358106,1700000100107,NULL,'');
CREATE TABLE pool_factory_queues (
    queue TEXT NOT NULL PRIMARY KEY,
    is_paused INTEGER NOT NULL DEFAULT 0,
    -- It changes when a running task is cancelled, which makes the owners look at theirs.
    cancels INTEGER NOT NULL DEFAULT 0
);
INSERT INTO pool_factory_queues VALUES('jobs',0,1);
INSERT INTO pool_factory_queues VALUES('paused',1,0);
CREATE TABLE pool_factory_schedules (
    queue TEXT NOT NULL,
    name TEXT NOT NULL,
    declared INTEGER NOT NULL,
    last_tick INTEGER,
    PRIMARY KEY (queue, name)
);
INSERT INTO pool_factory_schedules VALUES('paused','often',1700000101752,1700000102024);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('pool_factory_tasks',15);
CREATE INDEX pool_factory_inbox_due
    ON pool_factory_inbox (queue, (CASE WHEN not_before > created THEN not_before ELSE 0 END));
CREATE INDEX pool_factory_tasks_due ON pool_factory_tasks (queue, state, priority, due)
    WHERE owner < 0;
CREATE INDEX pool_factory_tasks_claimed ON pool_factory_tasks (owner) WHERE owner >= 0;
CREATE INDEX pool_factory_tasks_key ON pool_factory_tasks (queue, key, state) WHERE key IS NOT NULL;
CREATE INDEX pool_factory_tasks_dead ON pool_factory_tasks (queue) WHERE state = 5;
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
END
;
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
COMMIT;
