-- Labels of any spelling, and new ones, cost no copy.
CREATE TYPE odd AS ENUM ('plain', '', 'NULL', 'a b', 'a,b', '{}', 'say "x"', 'back\slash', '[1:2]=', '订单');
CREATE TABLE labelled (id serial PRIMARY KEY, one odd, many odd[]);
-- stream
INSERT INTO labelled (one, many) SELECT label, ARRAY[[label, NULL], ['plain', label]] FROM unnest(enum_range(NULL::odd)) label;
ALTER TYPE odd ADD VALUE 'late';
INSERT INTO labelled (one, many) VALUES ('late', '[0:1]={late,plain}'), (NULL, '{}');
