//! Durable tasks beside apalis and graphile_worker. effectum is in the package next to this one.
//!
//! ```text
//! cargo run --release -- CONTESTANT [SCENARIO]...
//! ```
//!
//! The contestants are `sqlite`, `postgres`, `apalis-sqlite`, `apalis-postgres` and `graphile`. In place
//! of one, `replicas`, `large-sqlite`, `large-postgres` and `snapshot` measure this crate alone.
//!
//! For PostgreSQL, set `SERVER` to a URL without a database, such as `postgres://me@127.0.0.1:5432`.
//! The database `durable_bench` on that server is dropped and made anew for each measurement.

mod apalis;
mod graphile;
mod harness;
mod large;
mod ours;
mod replicas;

use std::env;

use harness::run;

async fn file(path: &str) -> String {
    path.into()
}

async fn postgres(_: &str) -> String {
    let server = env::var("SERVER").expect("SERVER is not set");
    let admin = sqlx::PgPool::connect(&format!("{server}/postgres")).await.unwrap();
    for sql in ["DROP DATABASE IF EXISTS durable_bench (FORCE)", "CREATE DATABASE durable_bench"] {
        sqlx::raw_sql(sql).execute(&admin).await.unwrap();
    }
    format!("{server}/durable_bench?sslmode=disable")
}

#[tokio::main]
async fn main() {
    let name = env::args().nth(1).unwrap_or_default();
    match &*name {
        "sqlite" => run::<ours::Ours>(&name, file).await,
        "postgres" => run::<ours::Ours>(&name, postgres).await,
        "apalis-sqlite" => run::<apalis::Sqlite>(&name, file).await,
        "apalis-postgres" => run::<apalis::Postgres>(&name, postgres).await,
        "graphile" => run::<graphile::Graphile>(&name, postgres).await,
        "replicas" => replicas::run(postgres).await,
        "large-sqlite" => large::look_and_mend(file).await,
        "large-postgres" => large::look_and_mend(postgres).await,
        "snapshot" => large::beside_a_snapshot(postgres).await,
        _ => panic!("the comment at the top of main.rs lists the names"),
    }
}
