-- A lax session takes a default that is no moment, and fills the rows with zeros.
-- needs: mysql
CREATE TABLE t (id INT PRIMARY KEY);
INSERT INTO t VALUES (1);
-- stream
SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+01:00';
ALTER TABLE t ADD a TIMESTAMP NULL DEFAULT '2021-00-10';
