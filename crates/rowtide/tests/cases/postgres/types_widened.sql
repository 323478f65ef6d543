-- Numbers that outgrow a target's own keep their scale, with no copy.
CREATE TABLE prices (id numeric(18) PRIMARY KEY, price numeric(15, 2), loose numeric(6, 2));
INSERT INTO prices VALUES (9, 9.5, 1), (10, 'NaN', 'NaN'), (11, NULL, NULL), (999999999999999999, -9999999999999.99, 19.9);
-- stream
ALTER TABLE prices ALTER id TYPE numeric(30), ALTER price TYPE numeric(30, 2), ALTER loose TYPE numeric;
INSERT INTO prices VALUES (1e25, 1e25, 0.125);
