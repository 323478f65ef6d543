-- The date and time formats of tables that date from MySQL 5.5 and MariaDB 5.3.
-- needs: mariadb
-- alone
SET GLOBAL mysql56_temporal_format = OFF;
CREATE TABLE old (id INT PRIMARY KEY, t TIME, dt DATETIME, ts TIMESTAMP NULL, t2 TIME(2), t6 TIME(6), dt1 DATETIME(1), dt6 DATETIME(6), ts3 TIMESTAMP(3) NULL);
SET GLOBAL mysql56_temporal_format = ON;
INSERT INTO old VALUES
  (1, '-838:59:59', '9999-12-31 23:59:59', '2038-01-19 03:14:07', '-00:00:00.01', '838:59:58.999999', '1000-01-01 00:00:00.9', '9999-12-31 23:59:59.999999', '2001-02-03 04:05:06.007'),
  (2, '300:01:02', '0000-00-00 00:00:00', '0000-00-00 00:00:00', '12:34:56.78', '-838:59:58.000001', '2020-00-00 01:02:03.4', '0000-00-00 00:00:00', '1970-01-01 00:00:01.999');
-- stream
INSERT INTO old SELECT id + 100, t, dt, ts, t2, t6, dt1, dt6, ts3 FROM old;
