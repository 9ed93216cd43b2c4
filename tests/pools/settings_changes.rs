//! Settings mean the same at any moment.

use pool_factory::{Error, PoolConfig, Registry};

use crate::support::*;

#[test]
fn a_used_pool_keeps_its_hook_whether_or_not_it_has_threads() {
    watchdog(|| {
        let (registry, plain) = (Registry::new(), PoolConfig::new().keep_alive(ms(1)));
        let pool = pool_with(&registry, "db", plain.clone().on_thread_start(|| ()));
        let blocker = occupy(&pool, 1);
        let while_busy = registry.configure("db", plain.clone()).unwrap_err();
        assert_is!(while_busy, Error::CannotChange { setting: "on_thread_start", .. });
        drop(blocker);
        eventually("the thread has left", || pool.stats().threads == 0);
        assert_eq!(
            registry.configure("db", plain).unwrap_err().to_string(),
            while_busy.to_string()
        );
    });
}

#[cfg(feature = "serde")]
#[test]
fn a_settings_file_keeps_the_hooks() {
    watchdog(|| {
        let (registry, started) = (Registry::new(), Counter::new());
        let counter = started.clone();
        let pool =
            pool_with(&registry, "db", PoolConfig::new().on_thread_start(move || counter.bump()));
        for threads in [1, 2] {
            let text = format!("[pools.db]\nmax_threads = {threads}");
            registry.apply(&toml::from_str(&text).unwrap()).unwrap();
            let _all = occupy(&pool, threads);
            assert_eq!(started.get(), threads);
        }
    });
}

#[cfg(all(feature = "threadpool", target_os = "linux"))]
#[test]
fn an_adopted_pool_has_as_many_threads_as_it_says_after_any_resizes() {
    in_own_process(|| {
        let alive = || {
            let threads = std::fs::read_dir("/proc/self/task").unwrap();
            let names = threads.map(|it| std::fs::read_to_string(it.unwrap().path().join("comm")));
            names.filter(|name| name.as_deref().is_ok_and(|name| name == "lent\n")).count()
        };
        let registry = Registry::new();
        let pool =
            registry.adopt("a", threadpool::ThreadPool::with_name("lent".into(), 8)).unwrap();
        for busy in [0, 0, 1, 2, 8] {
            let blocker = occupy(&pool, busy);
            for threads in [2, 8].repeat(5) {
                registry.configure("a", PoolConfig::new().threads(threads)).unwrap();
                if busy == 0 {
                    inside(&pool, |_| ());
                }
            }
            drop(blocker);
            println!("with {busy} busy threads there are {}", alive());
            eventually("eight threads are left", || alive() == 8);
            drop(occupy(&pool, 8));
            pool.wait_idle();
        }
    });
}
