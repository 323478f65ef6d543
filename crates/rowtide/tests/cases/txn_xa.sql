-- XA transactions whose rows are logged at PREPARE and then committed or rolled back, plus a one-phase commit and a reused binary id.
-- alone
CREATE TABLE ledger (id INT PRIMARY KEY, v INT);
INSERT INTO ledger VALUES (1, 1), (2, 2), (3, 3), (4, 4);
-- stream
XA START 'case_keep';
INSERT INTO ledger VALUES (10, 10);
UPDATE ledger SET v = 100 WHERE id = 1;
XA END 'case_keep';
XA PREPARE 'case_keep';
XA COMMIT 'case_keep';
XA START X'00FF27', 'branch', 7;
INSERT INTO ledger VALUES (11, 11);
UPDATE ledger SET v = 200 WHERE id = 2;
DELETE FROM ledger WHERE id = 3;
XA END X'00FF27', 'branch', 7;
XA PREPARE X'00FF27', 'branch', 7;
XA ROLLBACK X'00FF27', 'branch', 7;
XA START X'00FF27', 'branch', 7;
INSERT INTO ledger VALUES (12, 12);
XA END X'00FF27', 'branch', 7;
XA PREPARE X'00FF27', 'branch', 7;
XA COMMIT X'00FF27', 'branch', 7;
XA START 'case_single';
DELETE FROM ledger WHERE id = 4;
XA END 'case_single';
XA COMMIT 'case_single' ONE PHASE;
INSERT INTO ledger VALUES (13, 13);
