-- Children whose values match their parent's only by collation: in case, accents, spaces at the end, and letters that expand.
-- one copy
CREATE TABLE team (name VARCHAR(20) PRIMARY KEY) CHARSET utf8mb4 COLLATE utf8mb4_unicode_ci;
CREATE TABLE member (id INT PRIMARY KEY, team VARCHAR(20), FOREIGN KEY (team) REFERENCES team (name) ON DELETE CASCADE ON UPDATE CASCADE) CHARSET utf8mb4 COLLATE utf8mb4_unicode_ci;
CREATE TABLE score (team VARCHAR(20), n INT, PRIMARY KEY (team, n), FOREIGN KEY (team) REFERENCES team (name) ON DELETE CASCADE ON UPDATE CASCADE) CHARSET utf8mb4 COLLATE utf8mb4_unicode_ci;
INSERT INTO team VALUES ('team5'), ('Straße'), ('café'), ('stays'), ('ёж');
INSERT INTO member VALUES (1, 'TEAM5'), (2, 'team5  '), (3, 'STRASSE'), (4, 'CAFE'), (5, _utf8mb4 X'63616665CC81'), (6, 'stays'), (7, 'ЕЖ');
INSERT INTO score SELECT team, id FROM member;
CREATE TABLE town (name CHAR(9) PRIMARY KEY) CHARSET latin1 COLLATE latin1_german2_ci;
CREATE TABLE street (id INT PRIMARY KEY, town VARCHAR(9), FOREIGN KEY (town) REFERENCES town (name) ON DELETE SET NULL) CHARSET latin1 COLLATE latin1_german2_ci;
INSERT INTO town VALUES ('Köln'), ('Koln');
INSERT INTO street VALUES (1, 'KOELN'), (2, 'koln');
-- stream
DELETE FROM team WHERE name IN ('team5', 'ёж');
UPDATE team SET name = 'Weg' WHERE name = 'Straße';
UPDATE team SET name = 'CAFÉ' WHERE name = 'café';
DELETE FROM team WHERE name = 'weg';
DELETE FROM town WHERE name = 'Köln';
