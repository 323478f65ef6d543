-- Every shape, with and without a spatial reference.
CREATE TABLE shapes (id INT PRIMARY KEY, touched INT NOT NULL, anything GEOMETRY, spot POINT, area POLYGON, label VARCHAR(5) CHARACTER SET latin1);
INSERT INTO shapes VALUES
  (1, 0, ST_GeomFromText('LINESTRING(0 0, 1.5 -2)'), ST_GeomFromText('POINT(10 20)', 4326), ST_GeomFromText('POLYGON((0 0, 4 0, 4 4, 0 0))'), 'é'),
  (2, 0, ST_GeomFromText('GEOMETRYCOLLECTION(POINT(1 1), MULTIPOINT(2 2, 3 3))'), POINT(0, 0), NULL, NULL);
INSERT INTO shapes SELECT id + 200, touched, anything, spot, area, label FROM shapes;
-- stream
INSERT INTO shapes VALUES
  (101, 0, ST_GeomFromText('LINESTRING(0 0, 1.5 -2)'), ST_GeomFromText('POINT(10 20)', 4326), ST_GeomFromText('POLYGON((0 0, 4 0, 4 4, 0 0))'), 'é'),
  (102, 0, ST_GeomFromText('GEOMETRYCOLLECTION(POINT(1 1), MULTIPOINT(2 2, 3 3))'), POINT(0, 0), NULL, NULL);
UPDATE shapes SET touched = 1 WHERE id > 200;
