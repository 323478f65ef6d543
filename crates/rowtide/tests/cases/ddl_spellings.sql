-- DDL behind comments, in ANSI quotes, in another character set, and with words that only look like clauses.
-- one copy
CREATE TABLE t (id INT PRIMARY KEY, `drop` INT, `2fa` INT, `é` INT);
INSERT INTO t VALUES (1, 2, 3, 4);
-- stream
/* a tool's banner; DROP TABLE t */ alter	table
  `t` -- ADD COLUMN wrong INT
  add /*!50100 column */ a varchar(9) default "x""y" # , DROP id
  after `drop`;
INSERT INTO t (id) VALUES (2);
SET SESSION sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES';
ALTER TABLE "t" CHANGE "drop" "add" INT, ADD "b" VARCHAR(9) DEFAULT 'c:\';
SET SESSION sql_mode = DEFAULT;
ALTER TABLE t CHANGE 2fa 3fa INTEGER /*!999999 , DROP a */;
SET NAMES latin1;
SET @ddl = CONCAT('ALTER TABLE t CHANGE `', _latin1 X'E9', '` `', _latin1 X'FC', '` INT, ADD c VARCHAR(3) DEFAULT ''', _latin1 X'80', '''');
PREPARE ddl FROM @ddl;
EXECUTE ddl;
SET NAMES utf8mb4;
INSERT INTO t (id, `ü`) VALUES (3, 44);
CREATE VIEW v AS SELECT 1 AS one;
CREATE TEMPORARY TABLE t (other INT);
ALTER TABLE t ADD more INT;
TRUNCATE t;
DROP TEMPORARY TABLE t;
UPDATE t SET 3fa = 0 WHERE id = 1;
