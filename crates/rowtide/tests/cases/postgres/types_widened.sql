-- Numbers that outgrow a target's own keep their scale, with no copy.
CREATE TABLE prices (id int PRIMARY KEY, whole numeric(18), price numeric(15, 2));
INSERT INTO prices VALUES (1, 9, 9.5), (2, 'NaN', 'NaN'), (3, NULL, NULL), (4, 999999999999999999, -9999999999999.99);
-- stream
ALTER TABLE prices ALTER whole TYPE numeric(30), ALTER price TYPE numeric(30, 2);
INSERT INTO prices VALUES (5, 1e25, 1e25);
