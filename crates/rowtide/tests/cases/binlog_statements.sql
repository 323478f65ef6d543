-- One session logs its writes as statements, which reach other tables through a trigger, and create one.
-- alone
CREATE TABLE t (id INT PRIMARY KEY, v INT);
CREATE TABLE audit (id INT PRIMARY KEY);
CREATE TRIGGER noted AFTER DELETE ON t FOR EACH ROW INSERT INTO audit VALUES (OLD.id);
INSERT INTO t VALUES (1, 1), (2, 2), (3, 3);
-- stream
SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;
SET SESSION binlog_format = 'STATEMENT';
SET @more = 10;
UPDATE t SET v = v + @more;
DELETE FROM t WHERE id = 2;
CREATE TABLE made (PRIMARY KEY (id)) SELECT id, v FROM t;
SET SESSION binlog_format = 'ROW';
INSERT INTO t VALUES (4, 4);
