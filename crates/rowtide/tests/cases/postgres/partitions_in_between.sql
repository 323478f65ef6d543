-- What happens to a partition between two looks at the catalog leaves little trace there.
CREATE TABLE detached (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
CREATE TABLE emptied (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
CREATE TABLE renamed (id int PRIMARY KEY, v int NOT NULL) PARTITION BY RANGE (id);
CREATE TABLE renamed_1 PARTITION OF renamed DEFAULT;
CREATE UNIQUE INDEX by_v ON renamed_1 (v);
INSERT INTO renamed VALUES (1, 1), (2, 2);
CREATE TABLE joined (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE joined_1 PARTITION OF joined FOR VALUES FROM (0) TO (10);
CREATE TABLE joined_2 (id int PRIMARY KEY);
INSERT INTO joined_2 VALUES (11);
-- stream
CREATE TABLE detached_1 PARTITION OF detached DEFAULT;
INSERT INTO detached VALUES (1, 1);
ALTER TABLE detached DETACH PARTITION detached_1;
BEGIN;
SAVEPOINT within;
CREATE TABLE emptied_1 PARTITION OF emptied DEFAULT;
INSERT INTO emptied VALUES (1, 1);
TRUNCATE emptied_1;
INSERT INTO emptied VALUES (2, 2);
COMMIT;
ALTER TABLE renamed_1 REPLICA IDENTITY USING INDEX by_v;
UPDATE renamed SET id = 5 WHERE id = 1;
ALTER TABLE renamed_1 REPLICA IDENTITY DEFAULT;
ALTER TABLE joined ATTACH PARTITION joined_2 FOR VALUES FROM (10) TO (20);
INSERT INTO joined VALUES (12);
