-- A server prints the default of a TEXT as an expression, and reads that again under other rules.
CREATE TABLE t (id INT PRIMARY KEY);
INSERT INTO t VALUES (1);
-- stream
SET sql_mode = CONCAT(@@sql_mode, ',NO_BACKSLASH_ESCAPES');
ALTER TABLE t ADD a TEXT DEFAULT ('C:\new'), ADD b VARCHAR(9) DEFAULT 'C:\new';
