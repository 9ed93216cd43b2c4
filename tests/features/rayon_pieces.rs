//! Rayon's own calls inside the tasks of a compute pool.

use std::thread;

use pool_factory::{Error, Pool, PoolConfig, Registry, task};
use rayon::prelude::*;

use crate::support::*;

fn compute(registry: &Registry, threads: usize) -> Pool {
    pool_with(registry, "math", PoolConfig::compute().threads(threads))
}

/// Runs `piece` twice, side by side, so that one of the two is on a thread that stole it.
fn on_two_threads<T: Send>(arrived: &Counter, piece: impl Fn() -> T + Sync) -> (T, T) {
    let half = || {
        meet(arrived, 2)();
        piece()
    };
    rayon::join(half, half)
}

#[test]
fn the_name_cpu_gets_a_rayon_pool_with_a_thread_a_core() {
    with_registry(|registry| {
        let pool = registry.get("cpu");
        assert_eq!(pool.stats().threads, 0);
        let inside = pool.submit(|| (rayon::current_thread_index(), rayon::current_num_threads()));
        let (index, threads) = inside.unwrap().join().unwrap();
        assert!(index.is_some());
        let cores = thread::available_parallelism().unwrap().get();
        // Beside the workers, rayon has threads that only steal pieces.
        assert_eq!((pool.stats().threads, threads), (cores as u64, 2 * cores - 1));
    });
}

#[test]
fn par_iter_join_and_scope_stay_on_the_pools_threads() {
    with_registry(|registry| {
        let names = compute(registry, 3).submit(|| {
            let mut names: Vec<_> = (0..100).into_par_iter().map(|_| thread_name()).collect();
            let (left, right) = on_two_threads(&Counter::new(), thread_name);
            assert_ne!(left, right);
            names.extend([left, right]);
            rayon::scope(|scope| scope.spawn(|_| names.push(thread_name())));
            names
        });
        let names = names.unwrap().join().unwrap();
        assert!(names.iter().all(|name| name.starts_with("math-")), "{names:?}");
    });
}

#[test]
fn a_stolen_piece_sees_the_drain_and_sends_follow_ups() {
    with_registry(|registry| {
        let (io, runs) = (registry.get("io"), Counter::new());
        let counted = runs.clone();
        let piece = move || task::wait_draining(PATIENCE) && io.execute(counted.task()).is_ok();
        let sent = compute(registry, 2).submit(|| on_two_threads(&Counter::new(), piece)).unwrap();
        let report = registry.shutdown_all_with(patient());
        assert_eq!(sent.join().unwrap(), (true, true));
        assert_eq!((runs.get(), report.drained()), (2, 3));
    });
}

#[test]
fn a_stolen_piece_sees_the_deadline() {
    with_registry(|registry| {
        let arrived = Counter::new();
        let pieces = arrived.clone();
        let piece = || task::sleep(PATIENCE).is_err() && task::is_cancelled();
        let told = compute(registry, 2).submit(move || on_two_threads(&pieces, piece)).unwrap();
        arrived.wait_for(2);
        assert_eq!(registry.shutdown_all_with(cancelling()).interrupted(), 1);
        assert_eq!(told.join().unwrap(), (true, true));
    });
}

#[test]
fn a_token_tells_a_stolen_piece_that_its_handle_was_cancelled() {
    with_registry(|registry| {
        let arrived = Counter::new();
        let pieces = arrived.clone();
        let told = compute(registry, 2).submit(move || {
            let token = task::token();
            on_two_threads(&pieces, || token.sleep(PATIENCE).is_err())
        });
        let told = told.unwrap();
        arrived.wait_for(2);
        told.cancel();
        assert_eq!(told.join().unwrap(), (true, true));
    });
}

#[test]
fn stolen_pieces_can_join_tasks_of_their_own_pool() {
    with_registry(|registry| {
        let pool = compute(registry, 2);
        let own = pool.clone();
        let piece = move || own.submit(|| 7).unwrap().join().unwrap();
        let both = pool.submit(|| on_two_threads(&Counter::new(), piece)).unwrap();
        assert_eq!(both.join().unwrap(), (7, 7));
    });
}

#[test]
fn many_tasks_that_steal_from_each_other_keep_the_books() {
    with_registry(|registry| {
        let pool = compute(registry, 4);
        let sums = pool.map(0..200, |_| (0..1001u32).into_par_iter().with_max_len(50).sum::<u32>());
        assert_eq!(sums.filter(|sum| matches!(sum, Ok(500_500))).count(), 200);
        assert_eq!(assert_balanced(&pool).completed, 200);
    });
}

#[test]
fn a_bare_spawn_is_waited_for_but_not_counted() {
    with_registry(|registry| {
        let (pool, runs) = (compute(registry, 2), Counter::new());
        let run = runs.task();
        pool.install(|| {
            rayon::spawn(|| {
                thread::sleep(MOMENT);
                run()
            })
        })
        .unwrap();
        registry.shutdown_all_with(patient());
        assert_eq!((runs.get(), pool.stats().accepted), (1, 1));
    });
}

#[test]
fn a_bare_spawn_that_outlasts_the_shutdown_neither_holds_it_nor_goes_unreported() {
    with_registry(|registry| {
        let blocker = Blocker::new();
        compute(registry, 2).install(|| rayon::spawn(blocker.task())).unwrap();
        blocker.wait_for_arrivals(1);
        let (report, took) = timed(|| registry.shutdown_all_with(options(20, 10)));
        assert_on_time(took, ms(30));
        assert!(report.is_cleaning_up() || report.abandoned() == 1, "{report}");
    });
}

#[test]
fn a_panic_in_a_bare_spawn_does_not_abort() {
    with_registry(|registry| {
        let (pool, log) = (compute(registry, 1), crate::support::observers::Log::of("math"));
        pool.install(|| rayon::spawn(|| panic_quietly("in a bare spawn"))).unwrap();
        let logged = || log.at(log::Level::Error).iter().any(|it| it.ends_with("in a bare spawn"));
        eventually("the panic was logged", logged);
        assert_eq!(pool.install(|| 7), Ok(7));
    });
}

#[test]
fn a_rayon_pool_resizes_until_it_starts_and_then_says_that_it_cannot() {
    with_registry(|registry| {
        compute(registry, 1);
        let pool = compute(registry, 3);
        assert_eq!(pool.install(|| pool.stats().threads), Ok(3));

        let resize = registry.configure("math", PoolConfig::compute().threads(4).queue_capacity(1));
        let error = resize.unwrap_err();
        assert!(matches!(error, Error::CannotChange { setting: "max_threads", .. }));
        assert!(error.to_string().contains("cannot resize"), "{error}");
        assert_eq!(registry.snapshot().pools[0].queue_capacity, 1 << 20, "nothing was changed");
    });
}
