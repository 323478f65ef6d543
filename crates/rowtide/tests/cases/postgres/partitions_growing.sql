-- A partition that comes with no rows costs no copy, whether it is made as one or attached.
-- one copy
CREATE TABLE events (id int, day date, body text, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM ('2026-01-01') TO ('2026-02-01');
INSERT INTO events SELECT i, date '2026-01-01' + i % 31, 'e' FROM generate_series(1, 60) i;
-- stream
CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM ('2026-02-01') TO ('2026-03-01') PARTITION BY HASH (id);
CREATE TABLE events_2a PARTITION OF events_2 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE events_2b PARTITION OF events_2 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
ALTER TABLE events_2b REPLICA IDENTITY FULL;
UPDATE events SET day = day + 28 WHERE id % 3 = 0;
ALTER TABLE events ADD kind int DEFAULT 4;
UPDATE events SET body = 'changed' WHERE id % 2 = 1;
DELETE FROM events WHERE id % 9 = 0;
CREATE TABLE events_3 (LIKE events INCLUDING ALL);
ALTER TABLE events ATTACH PARTITION events_3 FOR VALUES FROM ('2026-03-01') TO ('2026-04-01');
