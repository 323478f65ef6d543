-- Tables that are known to be empty take any DDL with no copy, as in a framework's first migrations.
-- one copy
CREATE TABLE early (id INT PRIMARY KEY, v VARCHAR(9));
CREATE TABLE emptied (id INT PRIMARY KEY, v VARCHAR(9));
INSERT INTO emptied VALUES (1, 'one');
-- stream
ALTER TABLE early MODIFY v INT;
ALTER TABLE early ADD at DATETIME DEFAULT CURRENT_TIMESTAMP, DROP PRIMARY KEY, ADD PRIMARY KEY (id, v);
INSERT INTO early (id, v) VALUES (1, 1);
TRUNCATE emptied;
ALTER TABLE emptied MODIFY v DATE;
INSERT INTO emptied VALUES (2, '2020-01-02');
CREATE TABLE draft (name VARCHAR(9));
ALTER TABLE draft ADD id INT AUTO_INCREMENT PRIMARY KEY FIRST;
RENAME TABLE draft TO final;
INSERT INTO final (name) VALUES ('a');
