-- A key whose two values read the same: an ENUM's empty label, and the value that stands for no label.
SET sql_mode = '';
CREATE TABLE t (k ENUM('a', '') NOT NULL PRIMARY KEY, v INT);
INSERT INTO t VALUES (0, 0), (1, 1), (2, 2);
-- stream
UPDATE t SET v = 20 WHERE k + 0 = 2;
UPDATE t SET v = 10 WHERE k + 0 = 1;
