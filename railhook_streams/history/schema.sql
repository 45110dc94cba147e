-- Changing this file, or a struct in rows.py, needs a new database.SCHEMA_VERSION. Times are Unix ms.

CREATE TABLE positions (
    topic TEXT, partition INTEGER, topic_id TEXT NOT NULL, next_offset INTEGER NOT NULL,
    PRIMARY KEY (topic, partition)
) WITHOUT ROWID;

CREATE TABLE erasures (endpoint TEXT PRIMARY KEY, through INTEGER NOT NULL) WITHOUT ROWID;

-- deliveries, lanes and letters begin with the columns that table.py expects. Ids are random, so
-- each transaction rewrites most pages of an index of them; one of their hashes is a quarter of the size.
CREATE TABLE deliveries (
    row INTEGER PRIMARY KEY, id_hash INTEGER, event_hash INTEGER, endpoint TEXT, event_id TEXT,
    project TEXT, status TEXT, at INTEGER, state BLOB,
    lane TEXT, stage INTEGER, place INTEGER, ended_at INTEGER
);
CREATE INDEX deliveries_of_id ON deliveries (id_hash);
CREATE INDEX deliveries_of_project ON deliveries (project, status, at);
CREATE INDEX deliveries_of_endpoint ON deliveries (endpoint, project, status, at);
CREATE INDEX deliveries_of_event ON deliveries (event_hash);
CREATE INDEX deliveries_of_lane ON deliveries (lane, stage, place) WHERE lane != '';

CREATE TABLE steps (delivery INTEGER, step INTEGER, state BLOB, PRIMARY KEY (delivery, step)) WITHOUT ROWID;

CREATE TABLE lanes (
    row INTEGER PRIMARY KEY, id_hash INTEGER, event_hash INTEGER, endpoint TEXT, event_id TEXT,
    project TEXT, status TEXT, at INTEGER, state BLOB
);
CREATE INDEX lanes_of_id ON lanes (id_hash);
CREATE INDEX lanes_of_project ON lanes (project, status, at);
CREATE INDEX lanes_of_endpoint ON lanes (endpoint, project, status, at);

CREATE TABLE letters (
    row INTEGER PRIMARY KEY, id_hash INTEGER, event_hash INTEGER, endpoint TEXT, event_id TEXT,
    project TEXT, status TEXT, at INTEGER, state BLOB
);
CREATE INDEX letters_of_id ON letters (id_hash);
CREATE INDEX letters_of_project ON letters (project, status, at);
CREATE INDEX letters_of_endpoint ON letters (endpoint, project, status, at);
CREATE INDEX letters_of_event ON letters (event_hash);

-- Where a letter is in the DLQ topic: one record for each part, or one at position 0.
CREATE TABLE letter_records (
    letter INTEGER, position INTEGER, partition INTEGER, dlq_offset INTEGER,
    PRIMARY KEY (letter, position)
) WITHOUT ROWID;
CREATE INDEX letter_records_in_log_order ON letter_records (partition, dlq_offset);

-- How many rows each table has, by hour and by minute. The endpoint '' stands for the whole project.
CREATE TABLE tallies (
    name TEXT, project TEXT, endpoint TEXT, width_ms INTEGER, status TEXT, bucket INTEGER, n INTEGER,
    PRIMARY KEY (name, project, endpoint, width_ms, status, bucket)
) WITHOUT ROWID;

CREATE TABLE activity (
    project TEXT, width_ms INTEGER, bucket INTEGER, measure INTEGER, n INTEGER,
    PRIMARY KEY (project, width_ms, bucket, measure)
) WITHOUT ROWID;

-- The latest endpoint_failing and deferred outcome of each endpoint.
CREATE TABLE troubles (endpoint TEXT, kind TEXT, at INTEGER, error TEXT, PRIMARY KEY (endpoint, kind)) WITHOUT ROWID;

CREATE TABLE notices (project TEXT, endpoint TEXT, at INTEGER, outcome BLOB);
CREATE INDEX notices_of_project ON notices (project, at);
