//! Pushes in an application's sqlx transaction.

#![cfg(test)]

#[allow(dead_code)]
#[path = "../../server.rs"]
mod server;
mod support;

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use pool_factory::durable::{Filter, Queue, Store};
use pool_factory::testing::Sandbox;
use pool_factory::{PoolFactory, Priority};
use sqlx::{AnyConnection, Connection, PgConnection, SqliteConnection};
use support::HOUR;

/// Longer than a store takes to see a new row.
const WHILE: Duration = Duration::from_millis(400);

/// Quotes, a backslash, what looks like a parameter, and characters beyond ASCII.
const AWKWARD: &str = "it's \"$1\" \\ ? é 🫖";

/// A queue that is served in a sandbox, and the payloads that have run.
fn serve(address: &str) -> (Sandbox, Queue<String>, Receiver<String>) {
    let (sandbox, (sender, ran)) = (Sandbox::new(), mpsc::channel());
    let queue = Store::open(address).unwrap().queue("mail").unwrap();
    queue.serve(&PoolFactory::get("mail"), move |text: String| sender.send(text)).unwrap();
    sandbox.settle();
    (sandbox, queue, ran)
}

/// The same tests with each of sqlx's drivers. `$database` gives a guard, the store's address and sqlx's URL.
macro_rules! tests {
    ($module:ident, $connection:ty, $database:expr) => {
        mod $module {
            use super::*;

            #[tokio::test]
            async fn a_statement_runs_after_the_commit_and_never_after_a_rollback() {
                let (_guard, address, url) = $database;
                let (sandbox, queue, ran) = serve(&address);
                let mut app = <$connection>::connect(&url).await.unwrap();

                for (text, commits) in [("rolled back", false), (AWKWARD, true)] {
                    let push = queue.task(&text.into()).statement().unwrap();
                    let mut transaction = app.begin().await.unwrap();
                    let insert = sqlx::query(push.sql()).bind(push.parameter());
                    assert_eq!(insert.execute(&mut *transaction).await.unwrap().rows_affected(), 1);
                    assert!(ran.recv_timeout(WHILE).is_err(), "it ran before the commit");
                    if commits {
                        transaction.commit().await.unwrap();
                    } else {
                        transaction.rollback().await.unwrap();
                    }
                }
                sandbox.advance(HOUR);
                assert_eq!(Vec::from_iter(ran.try_iter()), [AWKWARD]);
                assert_eq!(queue.count(&Filter::all()).unwrap(), 0);
            }

            #[tokio::test]
            async fn a_statement_keeps_the_options_of_its_task() {
                let (_guard, address, url) = $database;
                let (sandbox, queue, ran) = serve(&address);
                let mut app = <$connection>::connect(&url).await.unwrap();

                let mut transaction = app.begin().await.unwrap();
                for task in [
                    queue.task(&"replaced".into()).unique_key(AWKWARD).delay(HOUR),
                    queue.task(&"newest".into()).unique_key(AWKWARD).delay(5 * HOUR),
                    queue
                        .task(&"later".into())
                        .priority(Priority::High)
                        .at(sandbox.now() + 3 * HOUR),
                ] {
                    let push = task.statement().unwrap();
                    let insert = sqlx::query(push.sql()).bind(push.parameter());
                    insert.execute(&mut *transaction).await.unwrap();
                }
                transaction.commit().await.unwrap();

                sandbox.advance(HOUR / 2);
                let stored = queue.tasks(&Filter::all(), 0, 10).unwrap();
                let options =
                    Vec::from_iter(stored.iter().map(|it| (it.key.as_deref(), it.priority)));
                assert_eq!(options, [(Some(AWKWARD), Priority::Normal), (None, Priority::High)]);
                for due in [vec!["newest"], vec![], vec!["later"]] {
                    sandbox.advance(HOUR);
                    assert_eq!(Vec::from_iter(ran.try_iter()), due);
                }
            }
        }
    };
}

tests!(on_sqlite, SqliteConnection, sqlite());
tests!(on_postgres, PgConnection, postgres());

fn sqlite() -> (tempfile::TempDir, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.db").display().to_string();
    let url = format!("sqlite://{path}");
    (folder, path, url)
}

fn postgres() -> (server::Server, String, String) {
    let server = server::Server::start();
    let url = server::url(server.port, "postgres");
    (server, url.clone(), url)
}

/// What a program does that is not written in Rust.
async fn only_committed_rows_of_the_inbox_run(address: &str, url: &str) {
    let (sandbox, queue, ran) = serve(address);
    sqlx::any::install_default_drivers();
    let mut app = AnyConnection::connect(url).await.unwrap();
    for (payload, commits) in [("\"rolled back\"", false), ("\"first\"", true)] {
        let mut transaction = app.begin().await.unwrap();
        let insert = sqlx::query(
            "INSERT INTO pool_factory_inbox (queue, payload, key, priority, not_before)
             VALUES ($1, $2, $3, $4, $5)",
        );
        let insert = insert.bind("mail").bind(payload).bind("a").bind(1).bind(1000_i64);
        assert_eq!(insert.execute(&mut *transaction).await.unwrap().rows_affected(), 1);
        assert!(ran.recv_timeout(WHILE).is_err(), "it ran before the commit");
        if commits {
            transaction.commit().await.unwrap();
        } else {
            transaction.rollback().await.unwrap();
        }
    }
    queue.task(&"second".into()).key("a").push_async().await.unwrap();
    sandbox.settle();
    assert_eq!(Vec::from_iter(ran.try_iter()), ["first", "second"]);
    assert_eq!(queue.count(&Filter::all()).unwrap(), 0);
}

#[tokio::test]
async fn on_sqlite_only_committed_rows_of_the_inbox_run() {
    let (_folder, address, url) = sqlite();
    only_committed_rows_of_the_inbox_run(&address, &url).await;
}

#[tokio::test]
async fn on_postgres_only_committed_rows_of_the_inbox_run() {
    let (_server, address, url) = postgres();
    only_committed_rows_of_the_inbox_run(&address, &url).await;
}
