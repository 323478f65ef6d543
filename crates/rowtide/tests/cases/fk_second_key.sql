-- A child gets a second cascading key to the same parent, on another column, and that acts before a late sync looks.
CREATE TABLE parent (id INT PRIMARY KEY, code INT UNIQUE);
CREATE TABLE child (id INT PRIMARY KEY, parent_id INT, code INT, FOREIGN KEY (parent_id) REFERENCES parent (id) ON UPDATE CASCADE);
INSERT INTO parent VALUES (1, 10), (2, 20);
INSERT INTO child VALUES (1, 1, 10), (2, 2, 20);
-- stream
ALTER TABLE child ADD FOREIGN KEY (code) REFERENCES parent (code) ON UPDATE CASCADE;
UPDATE parent SET code = code + 100;
