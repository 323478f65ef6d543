//! Follows the guide to moving from MySQL, with its own statements.

use crate::support::{MYSQL, POSTGRES, Scene};

const GUIDE: &str = include_str!("../../../../../docs/mysql-to-postgres.md");

#[test]
fn the_guide_leaves_plain_tables_whose_ids_go_on() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE Orders (Id INT AUTO_INCREMENT PRIMARY KEY, _row INT); CREATE TABLE dropped (id INT PRIMARY KEY);
         INSERT INTO Orders VALUES (1, 1), (12, 2); DELETE FROM Orders WHERE Id = 12",
    );
    let place = POSTGRES.database();
    let sync = scene.rowtide.between(&source.url(), &place.url());
    sync.once();
    sync.verb(&["verify"]).run().ok();
    sync.verb(&["forget"]).run().ok();
    let blocks = Vec::from_iter(GUIDE.split("```sql\n").skip(1).map(|rest| rest.split_once("```").unwrap().0));
    let [clean_up, list_sequences] = blocks[..] else { panic!("{blocks:?}") };
    place.run("DROP TABLE dropped");
    place.client().run(clean_up);
    place.run(source.value(list_sequences));
    assert_eq!(place.value("SELECT string_agg(tablename, ' ') FROM pg_tables WHERE schemaname = 'public'"), "Orders");
    assert_eq!(place.value("INSERT INTO \"Orders\" (_row) VALUES (3) RETURNING \"Orders\""), "(13,3)");
}
