-- UUIDs of every version as a key, whose order is not that of their text, and addresses in each short form.
-- needs: mariadb
CREATE TABLE hosts (id UUID PRIMARY KEY, six INET6, four INET4, note VARCHAR(300) COMPRESSED);
INSERT INTO hosts SELECT CAST(CONCAT(LEFT(MD5(seq), 12), 1 + seq % 7, '0008', RIGHT(MD5(seq), 15)) AS UUID),
  ELT(1 + seq % 8, '1:0:2:3:4:5:6:7', '::1.2.3.4', '::2', '1:0:0:2:0:0:3:4', '1:2:3:4:5:6:7:8', '::ffff:0.0.0.0', '1::', '0:0:1::'),
  ELT(1 + seq % 2, '10.0.0.0', '255.255.255.255'), REPEAT('ab', seq) FROM seq_1_to_100;
-- stream
UPDATE hosts SET note = CONCAT(note, '!');
DELETE FROM hosts WHERE four = '10.0.0.0' AND six = '::2';
