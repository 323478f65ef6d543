-- Types of extensions and of users, and the rarer ones of the server.
CREATE EXTENSION hstore;
CREATE TYPE mood AS ENUM ('sad', 'it''s fine');
CREATE TYPE pair AS (m mood, at timestamptz, f float8);
CREATE DOMAIN short AS varchar(5);
CREATE DOMAIN numbers AS int[];
CREATE TYPE floats AS RANGE (subtype = float8);
CREATE TABLE own (id int PRIMARY KEY, h hstore, m mood, ms mood[], p pair, s short, ss short[], n numbers, ns numbers[], f floats);
CREATE TABLE rare (id int PRIMARY KEY, x xml, b bit(3), o oid, n name, c "char", l pg_lsn, v tsvector, q tsquery, r tstzrange, g polygon,
  bx box[], mac macaddr8, net cidr, i interval day to second(1), t timestamp(0), bytes bytea[], k jsonb, wide numeric(80, 40), deep jsonb, kind regtype);
INSERT INTO own VALUES (1, 'a=>NULL, "b c"=>"d\\e"', 'it''s fine', '{sad,NULL}', ('sad', '2026-01-01 00:00Z', 0.1), 'abc', '{a,b}', '{1,2}',
  '{"{1}","{2,3}"}', '[0.1,Infinity)'), (2, '', NULL, '{}', (NULL, NULL, NULL), '', NULL, NULL, NULL, 'empty');
INSERT INTO rare VALUES (1, 'text <a b="c"/>', '101', 4294967295, 'nm', 'x', '16/B374D848', 'a:1 fat:2B', 'a & !b', '[2026-01-01Z,infinity)', '((0,0),(1,1),(1,0))',
  '{(1,1),(0,0);(2,2),(1,1)}', '08:00:2b:01:02:03:04:05', '10/8', '3 days 04:05:06.7', '2026-01-01 00:00:01', ARRAY['\x005c'::bytea],
  '{"n": [1e40, 0.000000000000000000000000000000000001, 12345678901234567890.5], "s": "\u00e9\n"}', 1.5, (repeat('[', 150) || repeat(']', 150))::jsonb, 'integer');
-- stream
INSERT INTO own SELECT id + 10, h, m, ms, p, s, ss, n, ns, f FROM own;
UPDATE rare SET id = 2;
