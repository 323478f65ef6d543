-- MySQL parses these expressions under the mode of the session that opens the table.
CREATE TABLE checked (id INT PRIMARY KEY, c VARCHAR(9) DEFAULT ('it''s'), CHECK (c <> 'isn''t'));
CREATE TABLE computed (id VARCHAR(9) PRIMARY KEY, c VARCHAR(19) AS (CONCAT(id, '\\', 'it''s')) VIRTUAL, e ENUM('a\\b', '\\'));
INSERT INTO checked (id) VALUES (1);
INSERT INTO computed (id, e) VALUES ('a\\', 'a\\b');
FLUSH TABLES checked, computed;
-- stream
INSERT INTO checked (id) VALUES (2);
INSERT INTO computed (id, e) VALUES ('\\''', '\\');
