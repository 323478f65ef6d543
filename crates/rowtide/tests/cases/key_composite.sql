-- Keys of many types and directions, sparse and skewed, whose ranges must neither overlap nor leave a gap.
SET SESSION sql_mode = 'ALLOW_INVALID_DATES';
CREATE TABLE n (i INT PRIMARY KEY);
INSERT INTO n WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c WHERE i < 120) SELECT i FROM c;
CREATE TABLE skewed (a BIGINT, b BIGINT UNSIGNED, v INT, PRIMARY KEY (a, b));
INSERT INTO skewed SELECT IF(i < 110, -9223372036854775808, i * 70000000000000000), 18446744073709551615 - i * i, i FROM n;
CREATE TABLE ranked (e ENUM('z', 'a', 'm'), s SET('y', 'b'), i INT, v INT, PRIMARY KEY (e, s, i));
INSERT INTO ranked SELECT 1 + i % 3, i % 4, i, i FROM n;
CREATE TABLE widest (s SET('m0', 'm1', 'm2', 'm3', 'm4', 'm5', 'm6', 'm7', 'm8', 'm9', 'm10', 'm11', 'm12', 'm13', 'm14', 'm15', 'm16', 'm17', 'm18', 'm19', 'm20', 'm21', 'm22', 'm23', 'm24', 'm25', 'm26', 'm27', 'm28', 'm29', 'm30', 'm31', 'm32', 'm33', 'm34', 'm35', 'm36', 'm37', 'm38', 'm39', 'm40', 'm41', 'm42', 'm43', 'm44', 'm45', 'm46', 'm47', 'm48', 'm49', 'm50', 'm51', 'm52', 'm53', 'm54', 'm55', 'm56', 'm57', 'm58', 'm59', 'm60', 'm61', 'm62', 'm63') PRIMARY KEY);
INSERT INTO widest SELECT CONCAT(IF(i % 2, 'm63,', ''), 'm', i DIV 2) FROM n;
CREATE TABLE downward (a INT, b VARCHAR(5) CHARACTER SET latin1, v INT, PRIMARY KEY (a DESC, b));
INSERT INTO downward SELECT i % 7, CONCAT(ELT(1 + i % 3, 'é', 'Z', 'a'), i), i FROM n;
CREATE TABLE timed (d DATE, t TIME(1), ts TIMESTAMP(3) DEFAULT '2000-01-01', y YEAR, v INT, PRIMARY KEY (d, t, ts, y));
INSERT INTO timed SELECT ELT(1 + i % 3, '0000-00-00', '2021-02-31', '1999-01-01'), SEC_TO_TIME((i % 11 - 5) * 100000.5),
  FROM_UNIXTIME(1000000 + i / 8), ELT(1 + i % 2, 1901, 2155), i FROM n;
CREATE TABLE numbered (f FLOAT, d DECIMAL(30, 20), b BIT(64), v INT, PRIMARY KEY (f, d, b));
INSERT INTO numbered SELECT i % 5 / 10, -1 - i % 7 * 0.00000000000000000001, 18446744073709551615 - i, i FROM n;
CREATE TABLE padded (b BINARY(4), c CHAR(4) CHARACTER SET utf16, v INT, PRIMARY KEY (b, c));
INSERT INTO padded SELECT UNHEX(HEX(i % 40 * 256)), CONCAT('中', i), i FROM n;
CREATE TABLE long_key (k VARCHAR(700) PRIMARY KEY, v INT);
INSERT INTO long_key SELECT CONCAT(REPEAT('k', 690), i), i FROM n;
CREATE TABLE `odd ``name"'; --` (`se;lect "` INT PRIMARY KEY, `it's` INT, v INT, KEY (`it's`));
INSERT INTO `odd ``name"'; --` SELECT i, i, i FROM n;
-- stream
SET SESSION sql_mode = 'ALLOW_INVALID_DATES';
DELETE FROM skewed WHERE v % 5 = 0;
DELETE FROM ranked WHERE v % 5 = 0;
DELETE FROM downward WHERE v % 5 = 0;
DELETE FROM timed WHERE v % 5 = 0;
DELETE FROM numbered WHERE v % 5 = 0;
DELETE FROM padded WHERE v % 5 = 0;
DELETE FROM long_key WHERE v % 5 = 0;
DELETE FROM `odd ``name"'; --` WHERE v % 5 = 0;
UPDATE ranked SET e = 'm', v = -v WHERE v % 7 = 0;
UPDATE timed SET v = -v WHERE v % 7 = 0;
UPDATE numbered SET v = -v WHERE v % 7 = 0;
