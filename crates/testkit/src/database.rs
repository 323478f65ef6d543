//! A database for one test, and writers that keep it busy.

use crate::{SqlServer, wait_until};
use rowtide_mysql::{Connection, Record};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLockReadGuard, RwLockWriteGuard};
use std::thread::JoinHandle;

pub struct Client(pub Connection);

impl Client {
    pub fn rows(&mut self, sql: impl AsRef<[u8]>) -> Vec<Record> {
        let sql = sql.as_ref();
        self.0
            .query(sql)
            .unwrap_or_else(|error| panic!("{error}\nin: {}", String::from_utf8_lossy(&sql[..sql.len().min(3000)])))
    }

    pub fn run(&mut self, sql: impl AsRef<[u8]>) {
        self.rows(sql);
    }

    pub fn value(&mut self, sql: &str) -> String {
        self.rows(sql).first().map(|record| record.text(0)).unwrap_or_default()
    }
}

pub struct Database<'a> {
    pub server: &'a SqlServer,
    pub name: String,
    _shared: Option<RwLockReadGuard<'a, ()>>,
    _alone: Option<RwLockWriteGuard<'a, ()>>,
}

impl SqlServer {
    /// A source. A test holds at most one of these, or one `database_alone`, on a server.
    pub fn database(&self) -> Database<'_> {
        Database { _shared: Some(self.calm.read().unwrap_or_else(PoisonError::into_inner)), ..self.extra_database() }
    }

    /// A source for work that makes every sync on the server copy again, or that changes a global setting.
    pub fn database_alone(&self) -> Database<'_> {
        Database { _alone: Some(self.calm.write().unwrap_or_else(PoisonError::into_inner)), ..self.extra_database() }
    }

    /// A target, or a further source.
    pub fn extra_database(&self) -> Database<'_> {
        let name = format!("db{:08x}", fastrand::u32(..));
        self.client().run(format!("CREATE DATABASE {name}"));
        self.database_named(&name)
    }

    pub fn database_named(&self, name: &str) -> Database<'_> {
        Database { server: self, name: name.to_owned(), _shared: None, _alone: None }
    }
}

impl Database<'_> {
    pub fn client(&self) -> Client {
        let mut client = self.server.client();
        client.run(format!("USE {}", self.name));
        client
    }

    /// Runs statements in a new session.
    pub fn run(&self, sql: impl AsRef<[u8]>) {
        self.client().run(sql);
    }

    pub fn value(&self, sql: &str) -> String {
        self.client().value(sql)
    }

    /// For the account that may only read.
    pub fn url(&self) -> String {
        self.url_at(&format!("127.0.0.1:{}", self.server.port))
    }

    pub fn url_at(&self, hosts: &str) -> String {
        format!("mysql://reader:hunter2-secret@{hosts}/{}", self.name)
    }

    pub fn root_url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/{}", self.server.port, self.name)
    }

    /// Has `writers` sessions run what `next` makes up until the load is dropped. Statements may fail.
    pub fn load(&self, writers: u64, next: impl Fn(&mut fastrand::Rng) -> String + Send + Sync + 'static) -> Load {
        let (counts, next) = (Arc::new((AtomicBool::new(false), AtomicU64::new(0))), Arc::new(next));
        let spawn = |seed: u64| {
            let (mut client, counts, next) = (self.client(), counts.clone(), next.clone());
            std::thread::spawn(move || {
                let (mut random, (stopped, done)) = (fastrand::Rng::with_seed(seed), &*counts);
                while !stopped.load(Relaxed) {
                    match client.0.execute(next(&mut random)) {
                        Ok(()) => drop(done.fetch_add(1, Relaxed)),
                        Err(_) if client.0.execute("ROLLBACK").is_err() => return,
                        Err(_) => {}
                    }
                }
            })
        };
        Load { threads: (0..writers).map(spawn).collect(), counts }
    }
}

pub struct Load {
    threads: Vec<JoinHandle<()>>,
    counts: Arc<(AtomicBool, AtomicU64)>,
}

impl Load {
    /// How many statements have succeeded.
    pub fn done(&self) -> u64 {
        self.counts.1.load(Relaxed)
    }

    pub fn wait_for_more(&self, statements: u64) {
        let wanted = self.done() + statements;
        wait_until("the writers make progress", || self.done() >= wanted);
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.counts.0.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
