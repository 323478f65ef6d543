-- A cascading key is added, acts and is dropped again, and a parent is renamed, all before a late sync looks.
CREATE TABLE parent (id INT PRIMARY KEY, code INT UNIQUE);
CREATE TABLE child (id INT PRIMARY KEY, parent_id INT);
CREATE TABLE coded (id INT PRIMARY KEY, code INT, FOREIGN KEY (code) REFERENCES parent (code) ON UPDATE CASCADE);
INSERT INTO parent VALUES (1, 10), (2, 20);
INSERT INTO child VALUES (1, 1), (2, 2);
INSERT INTO coded VALUES (1, 20);
-- stream
ALTER TABLE child ADD CONSTRAINT brief FOREIGN KEY (parent_id) REFERENCES parent (id) ON DELETE CASCADE;
DELETE FROM parent WHERE id = 1;
ALTER TABLE child DROP FOREIGN KEY brief;
ALTER TABLE parent ADD COLUMN lead_in INT FIRST;
RENAME TABLE parent TO elder;
UPDATE elder SET code = 21;
