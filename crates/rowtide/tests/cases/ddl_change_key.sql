-- The key moves to other columns, gains one, changes its collation and its type, and is for a moment not there.
CREATE TABLE moved (id INT PRIMARY KEY, code VARCHAR(5) NOT NULL, v INT);
CREATE TABLE grown (id INT PRIMARY KEY, part INT NOT NULL, v INT);
CREATE TABLE cased (k VARCHAR(5) COLLATE utf8mb4_general_ci PRIMARY KEY, v INT);
CREATE TABLE typed (id INT PRIMARY KEY, v VARCHAR(5), KEY (v));
CREATE TABLE lax (id INT PRIMARY KEY, v INT, w VARCHAR(9));
INSERT INTO moved VALUES (1, 'a', 1), (2, 'b', 2);
INSERT INTO grown VALUES (1, 1, 1), (2, 1, 2);
INSERT INTO cased VALUES ('a', 1);
INSERT INTO typed VALUES (1, '10'), (2, '20');
INSERT INTO lax VALUES (1, NULL, 'too long');
-- stream
ALTER TABLE moved DROP PRIMARY KEY;
INSERT INTO moved VALUES (1, 'c', 3);
ALTER TABLE moved ADD PRIMARY KEY (code), DROP COLUMN id;
DELETE FROM moved WHERE code = 'b';
ALTER TABLE grown DROP PRIMARY KEY, ADD PRIMARY KEY (id, part);
INSERT INTO grown VALUES (1, 2, 3);
ALTER TABLE cased MODIFY k VARCHAR(5) COLLATE utf8mb4_bin NOT NULL;
INSERT INTO cased VALUES ('A', 2);
ALTER TABLE typed MODIFY id VARCHAR(5) NOT NULL, DROP KEY v, MODIFY v TEXT;
INSERT INTO typed VALUES ('x', 'y');
SET SESSION sql_mode = '';
ALTER TABLE lax MODIFY v INT NOT NULL;
ALTER TABLE lax MODIFY w VARCHAR(3);
