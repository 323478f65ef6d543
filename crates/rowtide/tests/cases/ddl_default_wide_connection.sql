-- A binary column takes a string in the connection's character set, even if it was typed in ASCII.
CREATE TABLE t (id INT PRIMARY KEY);
INSERT INTO t VALUES (1);
-- stream
SET character_set_connection = utf16;
ALTER TABLE t ADD a VARBINARY(9) DEFAULT 'ab';
