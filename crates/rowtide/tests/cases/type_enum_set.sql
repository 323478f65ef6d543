-- Labels that need quoting or that the catalog garbles, the invalid ENUM value, and a SET of 64 members.
SET SESSION sql_mode = '';
CREATE TABLE labels (id INT PRIMARY KEY, touched INT NOT NULL,
  quoted ENUM('it''s', 'a\\b', 'x,y', '2', '1'), western ENUM('é', '€') CHARACTER SET latin1, wide SET('é', '中') CHARACTER SET utf16,
  faces ENUM('?', '😀', 'plain'), moods SET('😀', '😁', 'calm'), raw ENUM(X'FF00', 'a') CHARACTER SET binary,
  many SET('m0', 'm1', 'm2', 'm3', 'm4', 'm5', 'm6', 'm7', 'm8', 'm9', 'm10', 'm11', 'm12', 'm13', 'm14', 'm15', 'm16', 'm17', 'm18', 'm19', 'm20', 'm21', 'm22', 'm23', 'm24', 'm25', 'm26', 'm27', 'm28', 'm29', 'm30', 'm31', 'm32', 'm33', 'm34', 'm35', 'm36', 'm37', 'm38', 'm39', 'm40', 'm41', 'm42', 'm43', 'm44', 'm45', 'm46', 'm47', 'm48', 'm49', 'm50', 'm51', 'm52', 'm53', 'm54', 'm55', 'm56', 'm57', 'm58', 'm59', 'm60', 'm61', 'm62', 'm63'));
INSERT INTO labels VALUES
  (1, 0, 'it''s', 'é', 'é,中', '?', '😀,calm', 1, 'm0,m63'),
  (2, 0, 2, '€', '中', '😀', '😁', 'a', ''),
  (3, 0, '1', NULL, '', 'plain', 'calm', NULL, 'm63'),
  (4, 0, 'none of them', 'none', NULL, NULL, '', NULL, NULL);
INSERT INTO labels SELECT id + 200, touched, quoted, western, wide, faces, moods, raw, many FROM labels;
-- stream
SET SESSION sql_mode = '';
INSERT INTO labels VALUES
  (101, 0, 'it''s', 'é', 'é,中', '?', '😀,calm', 1, 'm0,m63'),
  (102, 0, 2, '€', '中', '😀', '😁', 'a', ''),
  (103, 0, '1', NULL, '', 'plain', 'calm', NULL, 'm63'),
  (104, 0, 'none of them', 'none', NULL, NULL, '', NULL, NULL);
UPDATE labels SET touched = 1 WHERE id > 200;
