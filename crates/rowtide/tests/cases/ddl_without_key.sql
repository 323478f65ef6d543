-- Tables without a key gain and lose columns, and others gain or lose their key.
CREATE TABLE grows (a INT, b DECIMAL(5, 1));
INSERT INTO grows VALUES (1, 1), (1, 1), (1, 2), (NULL, NULL);
CREATE TABLE shrinks LIKE grows;
INSERT INTO shrinks SELECT * FROM grows;
CREATE TABLE widens LIKE grows;
INSERT INTO widens SELECT * FROM grows;
CREATE TABLE gains (a INT NOT NULL);
INSERT INTO gains VALUES (1), (2);
CREATE TABLE loses (a INT PRIMARY KEY);
INSERT INTO loses VALUES (1), (2);
-- stream
ALTER TABLE grows ADD c INT DEFAULT 5 FIRST, MODIFY a BIGINT, RENAME COLUMN b TO d;
DELETE FROM grows WHERE d = 1 LIMIT 1;
INSERT INTO grows VALUES (5, 1, 2), (NULL, 1, 2);
ALTER TABLE shrinks DROP b;
DELETE FROM shrinks WHERE a = 1 LIMIT 2;
ALTER TABLE widens MODIFY b DECIMAL(8, 3);
DELETE FROM widens WHERE b = 1 LIMIT 1;
ALTER TABLE gains ADD PRIMARY KEY (a);
UPDATE gains SET a = 3 WHERE a = 1;
ALTER TABLE loses DROP PRIMARY KEY;
INSERT INTO loses VALUES (2);
CREATE TABLE fresh (a INT);
INSERT INTO fresh VALUES (1), (1);
TRUNCATE fresh;
INSERT INTO fresh VALUES (1), (2);
