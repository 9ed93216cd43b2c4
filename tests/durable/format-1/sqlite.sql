PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE pool_factory_version (format INTEGER NOT NULL);
INSERT INTO pool_factory_version VALUES(1);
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
INSERT INTO pool_factory_inbox VALUES(1,'jobs','k',0,NULL,1700000129641,'"key in inbox"');
INSERT INTO pool_factory_inbox VALUES(2,'jobs','k',0,17566900129644,1700000129643,'"far with key"');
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
INSERT INTO pool_factory_tasks VALUES(1,'jobs',NULL,0,5,1700000128644,-9000000000000000000,1,0,0,NULL,'refused','"dead"');
INSERT INTO pool_factory_tasks VALUES(2,'jobs',NULL,0,0,1700000131646,-9000000000000000000,1,0,0,NULL,'refused','"retry"');
INSERT INTO pool_factory_tasks VALUES(3,'jobs','k',0,1,1700000128640,1024871751728512912,0,0,0,NULL,NULL,'"key claimed"');
INSERT INTO pool_factory_tasks VALUES(4,'jobs','k',0,4,1700000128640,-9000000000000000000,0,0,0,NULL,NULL,'"key blocked"');
INSERT INTO pool_factory_tasks VALUES(5,'jobs',NULL,1,0,1700000129642,-9000000000000000000,0,0,0,NULL,NULL,'"plain"');
INSERT INTO pool_factory_tasks VALUES(6,'jobs',NULL,-1,3,1700000129642,-9000000000000000000,0,2,0,NULL,NULL,'"suspect"');
INSERT INTO pool_factory_tasks VALUES(7,'jobs',NULL,0,0,17566900129643,-9000000000000000000,0,0,0,NULL,NULL,'"far"');
CREATE TABLE pool_factory_owners (
    id INTEGER PRIMARY KEY,
    renewed INTEGER NOT NULL,
    doubted INTEGER
);
INSERT INTO pool_factory_owners VALUES(1024871751728512912,1700000128641,NULL);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('pool_factory_tasks',7);
CREATE INDEX pool_factory_inbox_due
    ON pool_factory_inbox (queue, (CASE WHEN not_before > created THEN not_before ELSE 0 END));
CREATE INDEX pool_factory_tasks_due ON pool_factory_tasks (queue, state, priority, due)
    WHERE owner < 0;
CREATE INDEX pool_factory_tasks_claimed ON pool_factory_tasks (owner) WHERE owner >= 0;
CREATE INDEX pool_factory_tasks_key ON pool_factory_tasks (queue, key, state) WHERE key IS NOT NULL;
CREATE INDEX pool_factory_tasks_dead ON pool_factory_tasks (queue) WHERE state = 5;
COMMIT;
