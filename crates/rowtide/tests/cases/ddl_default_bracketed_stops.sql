-- In a lax session, a bracketed default may be too large for its column.
-- needs: mysql
CREATE TABLE t (id INT PRIMARY KEY);
INSERT INTO t VALUES (1);
-- stream
SET sql_mode = '';
ALTER TABLE t ADD a TINYINT DEFAULT (300), ADD b CHAR(2) DEFAULT ('abcd');
