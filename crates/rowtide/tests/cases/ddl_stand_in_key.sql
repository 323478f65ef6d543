-- The unique key that stands in for a primary key is gone, or takes NULL, for a while, and is then as it was.
CREATE TABLE dropped (k INT NOT NULL, v INT, UNIQUE KEY uk (k));
CREATE TABLE nulled (k VARCHAR(5) NOT NULL, v INT, UNIQUE KEY uk (k));
INSERT INTO dropped VALUES (1, 10);
INSERT INTO nulled VALUES ('a', 10);
-- stream
DROP INDEX uk ON dropped;
INSERT INTO dropped VALUES (1, 20);
DELETE FROM dropped WHERE v = 20;
ALTER TABLE dropped ADD UNIQUE KEY uk (k);
ALTER TABLE nulled MODIFY k VARCHAR(5) NULL;
INSERT INTO nulled VALUES (NULL, 20);
ALTER TABLE dropped ADD w INT;
DELETE FROM nulled WHERE v = 20;
ALTER TABLE nulled MODIFY k VARCHAR(5) NOT NULL;
SET SESSION sql_mode = '';
ALTER TABLE dropped ADD essay TEXT DEFAULT '';
