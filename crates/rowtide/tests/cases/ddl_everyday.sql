-- Indexes, comments, and columns added with every kind of constant, dropped, renamed and widened: none needs a copy.
-- one copy
CREATE TABLE t (id INT PRIMARY KEY, n SMALLINT UNSIGNED, price DECIMAL(6, 2), name VARCHAR(10), seen DATETIME, mood ENUM('a', 'b'),
  ratio FLOAT, code CHAR(3), spare INT, KEY (spare), KEY (name));
INSERT INTO t VALUES (1, 65535, -1.50, 'één', '2020-01-02 03:04:05', 'b', 0.1, 'x', 1), (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 2);
-- stream
CREATE INDEX by_n ON t (n);
ALTER TABLE t ADD UNIQUE KEY by_code (code), COMMENT = 'it''s; DROP COLUMN n', ALGORITHM = INPLACE, LOCK = NONE;
DROP INDEX by_n ON t;
INSERT INTO t (id, name) VALUES (3, 'before');
ALTER TABLE t ADD plain INT, ADD COLUMN neg BIGINT NOT NULL DEFAULT -5, ADD yes BOOL DEFAULT TRUE, ADD dec1 DECIMAL(7, 3) DEFAULT '1.5',
  ADD f FLOAT DEFAULT 0.1, ADD bits BIT(9) DEFAULT b'100000001', ADD word CHAR(8) DEFAULT 'ü\'s  ', ADD raw BINARY(3) DEFAULT X'AB',
  ADD day DATE DEFAULT '2020-02-29', ADD moment DATETIME(2) DEFAULT '2020-02-29', ADD span TIME DEFAULT '01:02:03', ADD y YEAR DEFAULT 2024,
  ADD flags SET('p', 'q') DEFAULT 'q,p', ADD essay TEXT NOT NULL, ADD zero DOUBLE NOT NULL, ADD first_label ENUM('u', 'v') NOT NULL FIRST;
SET SESSION time_zone = '+05:45';
ALTER TABLE t ADD stamp TIMESTAMP(1) NULL DEFAULT '2020-01-01 00:10:00';
INSERT INTO t (id, essay, zero, first_label) VALUES (4, 'new', 1, 'v');
ALTER TABLE t MODIFY id BIGINT NOT NULL, MODIFY n BIGINT UNSIGNED, MODIFY price DECIMAL(12, 4), MODIFY name VARCHAR(300) COMMENT 'longer',
  MODIFY seen DATETIME(3), MODIFY mood ENUM('a', 'b', 'c'), MODIFY ratio DOUBLE, CHANGE code label VARCHAR(9), MODIFY dec1 DECIMAL(9, 5);
UPDATE t SET n = 18446744073709551615, mood = 'c' WHERE id = 2;
ALTER TABLE t DROP COLUMN spare, RENAME COLUMN plain TO simple;
ALTER TABLE t MODIFY word TEXT, ENGINE = InnoDB;
OPTIMIZE TABLE t;
DELETE FROM t WHERE id = 3;
