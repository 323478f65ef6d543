-- Keys that two rows share for a moment, that are equal in other spellings, or that sort by rules of their own.
CREATE EXTENSION citext;
CREATE TYPE level AS ENUM ('high', 'middle', 'low');
CREATE TABLE shifted (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v int);
ALTER TABLE shifted REPLICA IDENTITY FULL;
CREATE TABLE folded (name citext PRIMARY KEY, v int);
CREATE TABLE mixed (l level, u uuid, at timestamptz, raw bytea, c char(3), yes bool, v int, PRIMARY KEY (l, yes, c, at, u, raw));
CREATE TABLE scaled (id numeric PRIMARY KEY, v int);
INSERT INTO shifted SELECT i, i FROM generate_series(1, 60) i;
INSERT INTO folded SELECT CASE WHEN i % 2 = 0 THEN 'K' ELSE 'k' END || i, i FROM generate_series(1, 90) i;
INSERT INTO mixed SELECT (enum_range(NULL::level))[i % 3 + 1], md5(i::text)::uuid, timestamptz '2026-01-01 00:00Z' + i % 4 * interval '1.5 s',
  decode(md5(i::text), 'hex'), chr(65 + i % 5), i % 2 = 0, i FROM generate_series(1, 90) i;
INSERT INTO scaled SELECT i, i FROM generate_series(1, 30) i;
CREATE TABLE priced (id numeric(30, 1) PRIMARY KEY, v int);
INSERT INTO priced VALUES (1, 1), (100000000000000000000.1, 2), (100000000000000000000.2, 3);
-- stream
UPDATE shifted SET id = id + 1;
UPDATE shifted SET id = 62 - id WHERE id BETWEEN 20 AND 42;
UPDATE folded SET name = upper(name) WHERE v % 3 = 0;
DELETE FROM folded WHERE v % 7 = 0;
UPDATE mixed SET l = 'low', yes = NOT yes WHERE v % 4 = 0;
DELETE FROM mixed WHERE v % 5 = 0;
BEGIN;
UPDATE scaled SET id = id * 1.0;
UPDATE scaled SET id = id * 1.0 WHERE v < 10;
UPDATE scaled SET id = v WHERE v < 5;
COMMIT;
INSERT INTO priced VALUES ('NaN', 0);
UPDATE priced SET v = 9 WHERE id > 1;
DELETE FROM priced WHERE v = 1;
