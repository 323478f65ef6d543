-- In a lax session, MySQL does not check a bracketed default, and clamps it as it fills the rows.
-- needs: mysql
CREATE TABLE t (id INT PRIMARY KEY);
INSERT INTO t VALUES (1);
-- stream
SET sql_mode = '';
ALTER TABLE t ADD a DATE DEFAULT ('2021-02-31'), ADD b DOUBLE UNSIGNED DEFAULT (-1);
