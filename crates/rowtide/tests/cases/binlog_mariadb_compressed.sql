-- MariaDB compresses row events and long statements.
-- needs: mariadb
-- alone
-- one copy
CREATE TABLE notes (id INT PRIMARY KEY, body TEXT);
INSERT INTO notes VALUES (1, REPEAT('one ', 200)), (2, REPEAT('two ', 200));
-- stream
SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10;
INSERT INTO notes VALUES (3, REPEAT('three ', 200));
ALTER TABLE notes ADD COLUMN tag VARCHAR(20) DEFAULT 'compressed too';
UPDATE notes SET body = REPEAT('again ', 200) WHERE id = 1;
DELETE FROM notes WHERE id = 2;
SET GLOBAL log_bin_compress = OFF;
