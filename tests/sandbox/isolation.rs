//! Who is in a sandbox, and who is not.

use std::sync::{Barrier, mpsc};
use std::thread;

use pool_factory::testing::Sandbox;
use pool_factory::{PoolConfig, PoolFactory, Registry};

use crate::support::*;
use crate::{pool, single};

fn has_pool(name: &str) -> bool {
    PoolFactory::pools().iter().any(|pool| pool.name() == name)
}

#[test]
fn parallel_tests_share_neither_pools_nor_clocks_nor_a_shutdown() {
    let together = Barrier::new(4);
    let test = |index: u32| {
        let sandbox = Sandbox::new();
        let timer = PoolFactory::get("io").schedule((index + 1) * HOUR, || ()).unwrap();
        together.wait();
        if index == 0 {
            PoolFactory::shutdown_all();
        }
        together.wait();
        sandbox.advance(index * HOUR);
        together.wait();
        assert_eq!(timer.is_finished(), index == 0);
        assert_eq!(PoolFactory::get("io").stats().accepted, 1);
        assert_eq!(PoolFactory::get("io").execute(|| ()).is_ok(), index != 0);
    };
    thread::scope(|scope| (0..4).for_each(|index| _ = scope.spawn(move || test(index))));
}

#[test]
fn all_the_code_that_its_pools_run_is_inside() {
    let sandbox = Sandbox::new();
    PoolFactory::get("marker");
    let (sender, answers) = mpsc::channel();
    let ask = |who: &'static str| {
        let sender = sender.clone();
        move || sender.send((who, has_pool("marker"))).unwrap()
    };
    let io = pool("io", PoolConfig::new().max_threads(1).on_thread_start(ask("hook")));
    io.execute(ask("task")).unwrap();
    PoolFactory::get("cpu").execute(ask("compute task")).unwrap();
    let (in_rescue, in_future) = (ask("rescue"), ask("future"));
    let task = io.task_with((), |()| Ok::<(), &str>(())).delay(HOUR);
    task.rescue(move |(), _| in_rescue()).execute().unwrap();
    io.task(OnDrop::new(ask("destructor")).into_task()).delay(HOUR).execute().unwrap();
    let tracked = io.track(async move { in_future() }).unwrap();
    thread::spawn(|| futures_lite::future::block_on(tracked)).join().unwrap().unwrap();
    drop(sandbox);

    let answers: Vec<_> = answers.try_iter().collect();
    assert!(answers.len() == 6 && answers.iter().all(|&(_, is_inside)| is_inside), "{answers:?}");
}

#[cfg(feature = "rayon")]
#[test]
fn parallel_pieces_are_inside() {
    let _sandbox = Sandbox::new();
    let compute = pool("marker", PoolConfig::compute().max_threads(2));
    let answers = compute.install(|| rayon::broadcast(|_| has_pool("marker"))).unwrap();
    assert!(answers.len() > 1 && answers.into_iter().all(|is_inside| is_inside));
}

#[test]
fn other_threads_and_other_pools_are_outside() {
    let earlier = PoolFactory::get("got before the sandbox");
    let sandbox = Sandbox::new();
    PoolFactory::get("only inside");
    assert!(!thread::spawn(|| has_pool("only inside")).join().unwrap());
    assert!(!earlier.schedule(ms(1), || has_pool("only inside")).unwrap().join().unwrap());
    let private = Registry::new();
    assert!(private.get("io").schedule(ms(1), || ()).unwrap().wait_timeout(PATIENCE));
    assert!(sandbox.elapsed().is_zero());
    assert_eq!(sandbox.registry().pools().len(), 1);
    drop(sandbox);
    assert!(!has_pool("only inside"));
}

#[test]
fn the_newest_sandbox_counts_and_each_keeps_its_own_clock_and_tasks() {
    let outer = Sandbox::new();
    let timer = single("outer").schedule(HOUR, || has_pool("outer")).unwrap();
    let inner = Sandbox::new();
    assert!(!has_pool("outer"));
    inner.advance(HOUR);
    assert!(!timer.is_finished());
    outer.advance(HOUR);
    assert!(timer.join().unwrap());
    drop(inner);
    assert!(has_pool("outer"));

    let _last = Sandbox::new();
    single("last");
    drop(outer);
    assert!(has_pool("last"));
}

#[test]
fn a_task_can_open_a_sandbox_of_its_own() {
    let _sandbox = Sandbox::new();
    let task =
        single("outer").submit(|| (has_pool("outer"), (Sandbox::new(), has_pool("outer")).1));
    assert_eq!(task.unwrap().join().unwrap(), (true, false));
}
