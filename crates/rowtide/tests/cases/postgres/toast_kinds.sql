-- Values that the log leaves out: large ones under each identity, a large key, and generated columns.
CREATE TABLE whole (id int PRIMARY KEY, n int, body text);
CREATE TABLE keyless (n int, body text);
CREATE TABLE long_key (id text PRIMARY KEY, n int, filler text);
CREATE TABLE derived (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
ALTER TABLE whole REPLICA IDENTITY FULL, ALTER body SET STORAGE EXTERNAL;
ALTER TABLE keyless REPLICA IDENTITY FULL, ALTER body SET STORAGE EXTERNAL;
ALTER TABLE long_key ALTER id SET STORAGE EXTERNAL, ALTER filler SET STORAGE PLAIN;
INSERT INTO whole SELECT i, 0, repeat(md5(i::text), 200) FROM generate_series(1, 30) i;
INSERT INTO keyless SELECT 0, repeat(md5((i % 10)::text), 200) FROM generate_series(1, 30) i;
INSERT INTO long_key SELECT repeat(md5(i::text), 4), i, repeat('f', 3000) FROM generate_series(1, 30) i;
INSERT INTO derived SELECT i, i FROM generate_series(1, 30) i;
-- stream
UPDATE whole SET n = 1, id = id + 100 * (id % 2);
UPDATE keyless SET n = 1 WHERE body < '8';
UPDATE long_key SET n = -n WHERE n < 20;
DELETE FROM long_key WHERE n % 7 = 0;
UPDATE derived SET n = n + 1 WHERE id < 20;
UPDATE derived SET id = id + 100 WHERE id < 5;
INSERT INTO derived VALUES (50, NULL);
DELETE FROM derived WHERE id = 10;
