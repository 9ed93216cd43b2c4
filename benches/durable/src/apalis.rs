//! apalis, woken by SQLite's update hook or by `NOTIFY` as its README shows, with large batches.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use apalis::prelude::*;
use apalis_postgres::PostgresStorage;
use apalis_sqlite::SqliteStorage;
use futures::stream::{self, Stream};
use futures::{FutureExt, StreamExt};

use crate::harness::{Contestant, Fill, Mail, handle, handle_async, setting};

type Inserts = Box<dyn Stream<Item = ()> + Send + Sync + Unpin>;

const POLL: Duration = Duration::from_millis(100);

fn batch() -> usize {
    setting("BATCH", 4000)
}

async fn handler(mail: Mail) -> Result<(), BoxDynError> {
    // On a thread of its own if it is to block, so that the worker can record that it has the task.
    match crate::harness::is_victim() {
        true => tokio::task::spawn_blocking(|| handle(mail)).await?,
        false => handle_async(mail).await,
    }
    Ok(())
}

fn task(mail: Mail, how: Fill) -> Task<Mail> {
    match how {
        Fill::Delayed => TaskBuilder::new(mail).run_after(Duration::from_secs(86_400)).build(),
        _ => TaskBuilder::new(mail).build(),
    }
}

fn worker_name() -> String {
    format!("worker-{}", std::process::id())
}

#[derive(Clone)]
pub struct Sqlite(SqliteStorage<Mail>, Arc<Mutex<Option<Inserts>>>);

impl Contestant for Sqlite {
    async fn open(path: &str) -> Self {
        // `setup` turns syncing off on its connection. New connections have SQLite's default, FULL.
        let url = format!("sqlite://{path}?mode=rwc");
        let first = sqlx::SqlitePool::connect(&url).await.unwrap();
        SqliteStorage::setup(&first).await.unwrap();
        first.close().await;
        let (pool, listener) = SqliteStorage::connect_with_callback(&url).unwrap();
        let sync: i64 = sqlx::query_scalar("PRAGMA synchronous").fetch_one(&pool).await.unwrap();
        assert_eq!(sync, 2);
        let config = apalis_sqlite::Config::default().queue("mail").batch_size(batch());
        let listener: Inserts = Box::new(listener.map(drop));
        Self(SqliteStorage::new(&pool).with_config(config), Arc::new(Mutex::new(Some(listener))))
    }

    async fn push(&self, mail: &Mail) {
        self.0.clone().push(mail.clone()).await.unwrap();
    }

    async fn fill(&self, mails: Vec<Mail>, how: Fill) {
        let mut tasks = stream::iter(mails).map(|mail| task(mail, how));
        self.0.clone().push_all(&mut tasks).await.unwrap();
    }

    // With this index its acknowledgements take quadratic time, and it runs 800 tasks a second.
    async fn analyze(&self) {
        sqlx::raw_sql("DROP INDEX LIdx; ANALYZE").execute(self.0.pool()).await.unwrap();
    }

    async fn serve(&self) {
        let mut listener = self.1.lock().unwrap().take().unwrap();
        // It has heard of every row of the fill, which a worker in a new process would not have.
        while listener.next().now_or_never().is_some() {}
        let strategy = Strategy::new().stream(listener.ready_chunks(batch())).interval(POLL);
        let backend = self.0.clone().poll_with_strategy(strategy);
        let worker = WorkerBuilder::new(worker_name()).backend(backend).build(handler);
        tokio::spawn(async { worker.run().await.unwrap() });
    }
}

#[derive(Clone)]
pub struct Postgres(PostgresStorage<Mail>, sqlx::PgPool);

impl Contestant for Postgres {
    async fn open(url: &str) -> Self {
        let pool =
            sqlx::postgres::PgPoolOptions::new().max_connections(34).test_before_acquire(false);
        let pool = pool.connect(url).await.unwrap();
        PostgresStorage::setup(&pool).await.unwrap();
        let config = apalis_postgres::Config::default().queue("mail").batch_size(batch());
        Self(PostgresStorage::new(&pool).with_config(config), pool)
    }

    async fn push(&self, mail: &Mail) {
        self.0.clone().push(mail.clone()).await.unwrap();
    }

    async fn fill(&self, mails: Vec<Mail>, how: Fill) {
        let mut tasks = stream::iter(mails).map(|mail| task(mail, how));
        self.0.clone().push_all(&mut tasks).await.unwrap();
    }

    async fn analyze(&self) {
        sqlx::raw_sql("ANALYZE").execute(&self.1).await.unwrap();
    }

    async fn serve(&self) {
        let backend =
            self.0.clone().with_pubsub().poll_with_strategy(Strategy::new().interval(POLL));
        let worker = WorkerBuilder::new(worker_name()).backend(backend).build(handler);
        tokio::spawn(async { worker.run().await.unwrap() });
    }
}
