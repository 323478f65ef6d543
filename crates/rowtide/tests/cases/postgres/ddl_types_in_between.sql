-- A label or a field that comes, is used and goes between two looks at the catalog.
CREATE TYPE stage AS ENUM ('new');
CREATE TYPE pair AS (a int);
CREATE TABLE orders (id int PRIMARY KEY, stage stage);
CREATE TABLE histories (id int PRIMARY KEY, stages stage[]);
CREATE TABLE pairs (id int PRIMARY KEY, pair pair);
INSERT INTO orders VALUES (1, 'new');
INSERT INTO pairs VALUES (1, '(1)');
-- stream
INSERT INTO orders VALUES (2, 'new');
ALTER TYPE stage ADD VALUE 'shiped';
UPDATE orders SET stage = 'shiped';
INSERT INTO histories VALUES (1, '{new,NULL,shiped}');
ALTER TYPE stage RENAME VALUE 'shiped' TO 'shipped';
ALTER TYPE pair ADD ATTRIBUTE b int;
UPDATE pairs SET pair = '(1,2)';
ALTER TYPE pair DROP ATTRIBUTE b;
