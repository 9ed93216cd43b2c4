//! The inbox, from an application's sqlx transaction and with bound parameters.

#![cfg(test)]

#[allow(dead_code)]
#[path = "../../server.rs"]
mod server;
#[path = "../../../support/mod.rs"]
mod support;

use std::sync::mpsc;

use pool_factory::Registry;
use pool_factory::durable::Store;
use sqlx::{AnyConnection, Connection};
use support::{PATIENCE, eventually, ms};

async fn only_committed_rows_run(address: &str, url: &str) {
    let (registry, (sender, ran)) = (Registry::new(), mpsc::channel());
    let queue = Store::open(address).unwrap().queue("mail").unwrap();
    queue.serve(&registry.get("mail"), move |number: u32| sender.send(number)).unwrap();

    sqlx::any::install_default_drivers();
    let mut app = AnyConnection::connect(url).await.unwrap();
    for number in [1, 2] {
        let mut transaction = app.begin().await.unwrap();
        let insert = sqlx::query(
            "INSERT INTO pool_factory_inbox (queue, payload, key, priority, not_before)
             VALUES ($1, $2, $3, $4, $5)",
        );
        let insert = insert.bind("mail").bind(number.to_string()).bind("a").bind(1).bind(1000_i64);
        assert_eq!(insert.execute(&mut *transaction).await.unwrap().rows_affected(), 1);
        assert!(ran.recv_timeout(ms(500)).is_err());
        match number {
            1 => transaction.rollback().await.unwrap(),
            _ => transaction.commit().await.unwrap(),
        }
    }
    queue.task(&3).key("a").push_async().await.unwrap();
    assert_eq!([(); 2].map(|()| ran.recv_timeout(PATIENCE)), [Ok(2), Ok(3)]);
    eventually("the queue is empty", || queue.stats().unwrap() == Default::default());
}

#[tokio::test]
async fn on_sqlite_only_committed_rows_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.db").display().to_string();
    only_committed_rows_run(&path, &format!("sqlite://{path}")).await;
}

#[tokio::test]
async fn on_postgres_only_committed_rows_run() {
    let server = server::Server::start();
    let url = server::url(server.port, "postgres");
    only_committed_rows_run(&url, &url).await;
}
