//! A database for one test, and writers that keep it busy.

use crate::{SqlServer, wait_until};
use rowtide_mysql::{Connection, Record};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLockReadGuard, RwLockWriteGuard};
use std::thread::JoinHandle;

/// A session whose errors panic.
pub struct Client(pub Connection);

impl Client {
    /// Runs statements, and returns their rows.
    pub fn rows(&mut self, sql: impl AsRef<[u8]>) -> Vec<Record> {
        let sql = sql.as_ref();
        self.0
            .query(sql)
            .unwrap_or_else(|error| panic!("{error}\nin: {}", String::from_utf8_lossy(&sql[..sql.len().min(3000)])))
    }

    /// Runs statements.
    pub fn run(&mut self, sql: impl AsRef<[u8]>) {
        self.rows(sql);
    }

    /// The first value that a query returns, or an empty text.
    pub fn value(&mut self, sql: &str) -> String {
        self.rows(sql).first().map(|record| record.text(0)).unwrap_or_default()
    }
}

/// A database on a test server.
pub struct Database<'a> {
    /// The server that holds it.
    pub server: &'a SqlServer,
    /// Its name, which is random unless the test has chosen one.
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

    /// A database that the test creates by itself, or that replication brings.
    pub fn database_named(&self, name: &str) -> Database<'_> {
        Database { server: self, name: name.to_owned(), _shared: None, _alone: None }
    }
}

impl Database<'_> {
    /// A new session in this database, as root.
    pub fn client(&self) -> Client {
        let mut client = self.server.client();
        client.run(format!("USE {}", self.name));
        client
    }

    /// Runs statements in a new session.
    pub fn run(&self, sql: impl AsRef<[u8]>) {
        self.client().run(sql);
    }

    /// The first value that a query returns, in a new session.
    pub fn value(&self, sql: &str) -> String {
        self.client().value(sql)
    }

    /// For the account that may only read.
    pub fn url(&self) -> String {
        self.url_at(&format!("127.0.0.1:{}", self.server.port))
    }

    /// The same as `url`, at other hosts, such as a proxy.
    pub fn url_at(&self, hosts: &str) -> String {
        format!("mysql://reader:hunter2-secret@{hosts}/{}", self.name)
    }

    /// For root, which may write.
    pub fn root_url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/{}", self.server.port, self.name)
    }

    /// Has `writers` sessions run what `next` makes up until the load is dropped. Statements may fail.
    pub fn load(&self, writers: u64, next: impl Fn(&mut fastrand::Rng) -> String + Send + Sync + 'static) -> Load {
        let session = || {
            let mut client = self.client();
            move |statement: &str| client.0.execute(statement).is_ok()
        };
        Load::start(std::iter::repeat_with(session).take(writers as usize), next)
    }
}

/// Writers that run until this is dropped.
pub struct Load {
    threads: Vec<JoinHandle<()>>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    is_stopped: AtomicBool,
    done: AtomicU64,
}

impl Load {
    /// Each session runs a statement, and says whether that has succeeded. It ends when it cannot even roll back.
    pub(crate) fn start(
        sessions: impl Iterator<Item = impl FnMut(&str) -> bool + Send + 'static>,
        next: impl Fn(&mut fastrand::Rng) -> String + Send + Sync + 'static,
    ) -> Self {
        let progress = Arc::new(Progress::default());
        let next = Arc::new(next);
        let mut threads = Vec::new();
        for (mut run, seed) in sessions.zip(0..) {
            let progress = progress.clone();
            let next = next.clone();
            threads.push(std::thread::spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                while !progress.is_stopped.load(Relaxed) {
                    match run(&next(&mut random)) {
                        true => drop(progress.done.fetch_add(1, Relaxed)),
                        false if !run("ROLLBACK") => return,
                        false => {}
                    }
                }
            }));
        }
        Self { threads, progress }
    }

    /// How many statements have succeeded.
    pub fn done(&self) -> u64 {
        self.progress.done.load(Relaxed)
    }

    /// Waits until this many further statements have succeeded.
    pub fn wait_for_more(&self, statements: u64) {
        let wanted = self.done() + statements;
        wait_until("the writers make progress", || self.done() >= wanted);
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.is_stopped.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
