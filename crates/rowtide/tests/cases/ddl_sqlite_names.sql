-- Names that mean something to SQLite: its row number's, and those of its built-in tables.
-- one copy
CREATE TABLE dbstat (id INT PRIMARY KEY, oid INT);
CREATE TABLE json_each (id VARCHAR(9) PRIMARY KEY, a INT);
CREATE TABLE t (id INT PRIMARY KEY, a INT, _rowid_ INT);
INSERT INTO dbstat VALUES (1, 7);
INSERT INTO json_each VALUES ('a', 7);
INSERT INTO t VALUES (1, 7, 8);
-- stream
ALTER TABLE dbstat RENAME COLUMN oid TO rowid;
INSERT INTO dbstat VALUES (2, 8);
ALTER TABLE json_each ADD oid INT DEFAULT 5, ADD rowid DOUBLE DEFAULT 1.5;
INSERT INTO json_each VALUES ('b', 8, 9, 10);
ALTER TABLE t ADD oid INT, ADD rowid DOUBLE DEFAULT 2.5, DROP _rowid_;
INSERT INTO t VALUES (2, 8, 9, 10);
ALTER TABLE dbstat DROP rowid;
INSERT INTO dbstat VALUES (3);
