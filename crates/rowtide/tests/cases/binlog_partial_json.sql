-- One session logs only the differences of JSON documents.
-- needs: mysql
-- one copy
CREATE TABLE docs (id INT PRIMARY KEY, a JSON, n INT, b JSON);
INSERT INTO docs VALUES (1, JSON_OBJECT('k', 1, 'pad', REPEAT('x', 200)), 0, JSON_ARRAY(1, REPEAT('y', 200))), (2, NULL, 0, JSON_ARRAY(2, REPEAT('y', 200)));
-- stream
SET SESSION binlog_row_value_options = 'PARTIAL_JSON';
UPDATE docs SET a = JSON_SET(a, '$.k', 2), n = 1;
UPDATE docs SET b = JSON_REMOVE(b, '$[0]'), id = id + 10;
SET SESSION binlog_row_image = 'MINIMAL';
UPDATE docs SET b = JSON_REPLACE(b, '$[0]', 'short') WHERE id = 12;
