-- A versioned parent whose delete is logged as an update, a default that changes in the statement that adds its column, and a CHAR key that sorts padded but compares unpadded.
-- needs: mariadb
CREATE TABLE parent (id INT PRIMARY KEY) WITH SYSTEM VERSIONING;
CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE);
CREATE TABLE filled (id INT PRIMARY KEY);
CREATE TABLE unpadded (k CHAR(5) COLLATE utf8mb4_nopad_bin PRIMARY KEY);
INSERT INTO parent VALUES (1), (2);
INSERT INTO child VALUES (1), (2);
INSERT INTO filled VALUES (1);
INSERT INTO unpadded SELECT CONCAT(CHAR(97 + seq DIV 3 % 26, 97 + seq DIV 78 USING utf8mb4), ELT(1 + seq % 3, '', '\t', '\n')) FROM seq_0_to_149;
-- stream
DELETE FROM parent WHERE id = 1;
ALTER TABLE filled ADD c INT DEFAULT 1, ALTER c SET DEFAULT 2;
