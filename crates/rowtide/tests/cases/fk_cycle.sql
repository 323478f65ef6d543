-- Cascades through a tree in one table, through two tables that refer to each other, and from a REPLACE.
-- one copy
CREATE TABLE node (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES node (id) ON DELETE CASCADE);
INSERT INTO node VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, 1), (6, NULL), (7, 6), (8, NULL), (9, 8);
CREATE TABLE office (id INT PRIMARY KEY, head INT);
CREATE TABLE clerk (id INT PRIMARY KEY, office INT, FOREIGN KEY (office) REFERENCES office (id) ON DELETE CASCADE);
ALTER TABLE office ADD FOREIGN KEY (head) REFERENCES clerk (id) ON DELETE SET NULL;
INSERT INTO office VALUES (1, NULL), (2, NULL), (3, NULL);
INSERT INTO clerk VALUES (1, 1), (2, 1), (3, 2), (4, 3);
UPDATE office SET head = id;
-- stream
DELETE FROM node WHERE id = 1;
INSERT INTO node VALUES (3, 7);
REPLACE INTO node VALUES (8, 6);
DELETE FROM office WHERE id = 1;
REPLACE INTO office VALUES (3, NULL);
