//! What a shutdown's report counts and shows.

use pool_factory::{Loss, PoolReport, Registry, ShutdownReport, task};

use crate::support::*;

fn counts(it: &PoolReport) -> [u64; 6] {
    [it.drained(), it.panicked(), it.withdrawn(), it.dropped(), it.interrupted(), it.abandoned()]
}

fn totals(it: &ShutdownReport) -> [u64; 6] {
    [it.drained(), it.panicked(), it.withdrawn(), it.dropped(), it.interrupted(), it.abandoned()]
}

#[test]
fn it_counts_from_the_close_of_intake() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        pool.execute(|| ()).unwrap();
        pool.execute(|| panic_quietly("before")).unwrap();
        let blocker = occupy(&pool, 1);
        assert!(pool.submit(|| ()).unwrap().cancel());

        (0..2).for_each(|_| pool.execute(|| panic_quietly("after")).unwrap());
        let queued = [(); 3].map(|()| pool.submit(|| ()).unwrap());
        let report = during_drain(registry, patient(), || {
            assert!(queued.iter().all(|handle| handle.cancel()));
            drop(blocker);
        });
        assert_eq!(totals(&report), [1, 2, 3, 0, 0, 0]);
        assert!(report.is_clean() && report.met_deadline(), "panics and withdrawals lose nothing");
    });
}

#[test]
fn each_pool_answers_for_itself_and_the_totals_add_up() {
    each_sizing(|registry, sizing| {
        let [idle, late, stuck] =
            ["idle", "late", "stuck"].map(|name| pool_with(registry, name, sizing.threads(2)));
        let _told = [(); 2].map(|()| occupy_until_cancelled(&late));
        let _stuck = occupy(&stuck, 2);
        (0..3).for_each(|_| late.execute(|| ()).unwrap());
        stuck.execute(|| ()).unwrap();
        let (report, took) = timed(|| registry.shutdown_all_with(options(20, 400)));

        let verdict = |it: &PoolReport| (counts(it), it.is_clean(), it.met_deadline());
        let of = |name| verdict(report.pool(name).unwrap());
        assert_eq!(of(idle.name()), ([0; 6], true, true));
        assert_eq!(of("late"), ([0, 0, 0, 3, 2, 0], false, false));
        assert_eq!(of("stuck"), ([0, 0, 0, 1, 0, 2], false, false));
        assert_eq!(totals(&report), [0, 0, 0, 4, 2, 2]);
        assert!(report.pool("unknown").is_none());
        assert!((ms(420)..=took).contains(&report.elapsed()), "{:?}", report.elapsed());
    });
}

#[test]
fn it_names_the_call_site_of_every_way_in() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let first = line!() + 1;
        pool.execute(|| _ = task::sleep(HOUR)).unwrap();
        eventually("the task runs", || pool.stats().running == 1);
        (0..5).for_each(|_| pool.execute(|| ()).unwrap());
        (0..4).for_each(|_| pool.try_execute(|| ()).unwrap());
        (0..3).for_each(|_| drop(pool.submit(|| ()).unwrap()));
        (0..2).for_each(|_| drop(pool.try_submit(|| ()).unwrap()));
        pool.execute_or((), drop, |()| panic_quietly("the rescue fails too")).unwrap();
        let report = registry.shutdown_all_with(hasty());

        let lost = report.pool("io").unwrap().lost();
        assert!(lost.iter().all(|it| it.site.unwrap().file() == file!()), "{report}");
        let lost = lost.iter().map(|it| (it.loss, it.tasks, it.site.unwrap().line() - first));
        let dropped = (2..7).map(|line| (Loss::Dropped, u64::from(7 - line), line));
        assert!(lost.eq(dropped.chain([(Loss::Interrupted, 1, 0)])), "{report}");
        let shown = format!("5 dropped from {}:{}", file!(), first + 2);
        assert!(report.to_string().contains(&shown), "{report}");
        assert!(report.pools()[0].to_string().contains(&shown), "{report}");
    });
}

#[test]
fn it_names_the_call_site_of_an_abandoned_task() {
    each_sizing(|registry, sizing| {
        let (pool, stuck) = (pool_with(registry, "io", sizing.threads(2)), Blocker::new());
        let line = line!() + 1;
        (0..2).for_each(|_| pool.execute(stuck.task()).unwrap());
        stuck.wait_for_arrivals(2);
        let text = registry.shutdown_all_with(options(0, 0)).to_string();
        assert!(text.contains(&format!("2 abandoned from {}:{line}", file!())), "{text}");
    });
}

#[test]
fn it_shows_a_row_for_each_pool() {
    watchdog(|| {
        let registry = Registry::new();
        for (name, tasks) in [("mail", 1), ("io", 3)] {
            (0..tasks).for_each(|_| drop(when_draining(&registry.get(name), || ())));
        }
        let text = registry.shutdown_all().to_string();
        let rows = text.lines().skip(1).map(|row| row.split_whitespace().collect::<Vec<_>>());
        let expected = [
            ["pool", "drained", "dropped", "abandoned"],
            ["io", "3", "0", "0"],
            ["mail", "1", "0", "0"],
        ];
        assert_eq!(rows.collect::<Vec<_>>(), expected);
    });
}
