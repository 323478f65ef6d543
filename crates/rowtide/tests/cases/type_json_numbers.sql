-- Doubles that the server's own JSON parser would miss by a bit, decimals at the top level, and long opaque values.
-- needs: mysql
CREATE TABLE docs (id INT PRIMARY KEY, touched INT NOT NULL, j JSON);
INSERT INTO docs VALUES
  (1, 0, JSON_ARRAY(0.9999999999999999e0, 1.2345678901234567e-100, 1e23, 999999999999999e0, 'it''s', TRUE, NULL)),
  (2, 0, CAST(19.900 AS JSON)),
  (3, 0, CAST(123456789012345678901234567890 AS JSON)),
  (4, 0, JSON_OBJECT('long', CAST(REPEAT('z', 200) AS BINARY), 'exact', CAST(REPEAT('y', 57) AS BINARY), 'none', X'')),
  (5, 0, CAST(CONCAT(REPEAT('[', 98), '1e300', REPEAT(']', 98)) AS JSON));
INSERT INTO docs SELECT id + 200, touched, j FROM docs;
-- stream
INSERT INTO docs VALUES
  (101, 0, JSON_ARRAY(0.9999999999999999e0, 1.2345678901234567e-100, 1e23, 999999999999999e0, 'it''s', TRUE, NULL)),
  (102, 0, CAST(19.900 AS JSON)),
  (103, 0, CAST(123456789012345678901234567890 AS JSON)),
  (104, 0, JSON_OBJECT('long', CAST(REPEAT('z', 200) AS BINARY), 'exact', CAST(REPEAT('y', 57) AS BINARY), 'none', X'')),
  (105, 0, CAST(CONCAT(REPEAT('[', 98), '1e300', REPEAT(']', 98)) AS JSON));
UPDATE docs SET touched = 1 WHERE id > 200;
