-- A type that only gets more room costs no copy, and no later value is cut to the earlier one.
CREATE TABLE prices (id int PRIMARY KEY, whole numeric(18), price numeric(15, 2));
CREATE TABLE moments (id int PRIMARY KEY, at timestamp(0), zoned timestamptz(3), clock time(0));
CREATE TABLE words (id int PRIMARY KEY, word varchar(3), bits varbit(2));
INSERT INTO prices VALUES (1, 9, 9.5), (2, 'NaN', 'NaN'), (3, NULL, NULL), (4, 999999999999999999, -9999999999999.99);
INSERT INTO moments VALUES (1, '2026-01-01', '2026-01-01 00:00:00.5', '12:00');
-- stream
INSERT INTO words VALUES (1, 'abc', '10');
ALTER TABLE prices ALTER whole TYPE numeric(30), ALTER price TYPE numeric(30, 2);
INSERT INTO prices VALUES (5, 1e25, 1e25);
ALTER TABLE moments ALTER at TYPE timestamp(6), ALTER zoned TYPE timestamptz, ALTER clock TYPE time(4);
INSERT INTO moments VALUES (2, '2026-01-01 00:00:00.123456', '2026-01-01 00:00:00.123456', '12:00:00.1234');
ALTER TABLE words ALTER word TYPE varchar(6), ALTER bits TYPE varbit(4);
INSERT INTO words VALUES (2, 'abc   ', '1010');
ALTER TABLE words ALTER word TYPE varchar(9);
INSERT INTO words VALUES (3, 'abcdefghi', NULL);
