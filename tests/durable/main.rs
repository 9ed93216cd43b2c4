//! Durable tasks. One contract runs on SQLite, on PostgreSQL, and on PostgreSQL behind pgbouncer.
//! The tests start their own servers, from Debian's `postgresql` and `pgbouncer`.

#![cfg(all(unix, any(feature = "sqlite", feature = "postgres")))]

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, unused_imports)]
#[path = "../lifecycle/support/mod.rs"]
mod programs;

/// Makes a module of each function, with a test for each database that is named.
macro_rules! on {
    ($databases:tt $(fn $name:ident($db:ident: &Db) $body:block)*) => {
        $(mod $name {
            use super::*;
            #[allow(dead_code)]
            fn test($db: &Db) $body
            on!(@tests $databases);
        })*
    };
    (@tests [$($database:ident),*]) => { $(on!(@test $database);)* };
    (@test sqlite) => {
        #[cfg(feature = "sqlite")]
        #[test]
        fn sqlite() {
            test(&Db::sqlite());
        }
    };
    (@test $database:ident) => {
        #[cfg(feature = "postgres")]
        #[test]
        fn $database() {
            test(&Db::$database());
        }
    };
}

mod fixture;
mod replica;
#[cfg(feature = "postgres")]
mod server;
mod stored;

#[cfg(feature = "tokio")]
mod async_handlers;
#[cfg(feature = "tokio")]
mod async_replica;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "postgres")]
mod connecting;
mod crashes;
mod deploys;
mod dumps;
mod guest;
mod handlers;
mod ids;
mod kills;
mod logs;
mod mending;
mod metrics;
mod order;
mod outages;
#[cfg(feature = "postgres")]
mod reconnecting;
mod refusals;
mod running;
mod sandbox;
#[cfg(feature = "postgres")]
mod scans;
mod schedules;
mod sharing;
#[cfg(feature = "sqlite")]
mod sqlite_file;
mod statements;
#[cfg(feature = "postgres")]
mod tls;
mod unique;
mod upgrade;
