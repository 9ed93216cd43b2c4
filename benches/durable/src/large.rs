//! What must stay quick when the tables are large, or full of dead rows.

use std::convert::Infallible;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use pool_factory::PoolFactory;
use pool_factory::durable::{Filter, Queue, State, Store};

use crate::harness::{Mail, median, setting};

fn timed<T>(action: impl FnOnce() -> T) -> (T, Duration) {
    let began = Instant::now();
    (action(), began.elapsed())
}

fn fill(queue: &Queue<Mail>, count: usize) {
    let mail = Mail::new(32);
    for _ in 0..count / 50_000 {
        queue.push_all(std::iter::repeat_n(&mail, 50_000)).unwrap();
    }
}

fn wait_until(is_done: impl Fn() -> bool) {
    while !is_done() {
        thread::sleep(Duration::from_millis(50));
    }
}

/// Pages, counts, retries and cancels among `ROWS` tasks, while another thread pushes.
pub async fn look_and_mend(new_database: impl AsyncFn(&str) -> String) {
    let folder = tempfile::tempdir().unwrap();
    let address = new_database(folder.path().join("tasks.db").to_str().unwrap()).await;
    let store = Store::open(address).unwrap();
    let [backlog, late, dead, other] =
        ["backlog", "late", "dead", "other"].map(|name| store.queue::<Mail>(name).unwrap());
    let rows = setting("ROWS", 5_000_000);
    fill(&backlog, rows * 9 / 10);
    fill(&late, rows / 10);
    fill(&dead, 50_000);
    dead.clone().retry([]).serve(&PoolFactory::get("dead"), |_| Err("refused")).unwrap();
    wait_until(|| dead.stats().unwrap().dead == 50_000);
    dead.stop();

    let (stop, stopped) = mpsc::channel::<()>();
    let pusher = thread::spawn(move || {
        let mut longest = Duration::ZERO;
        while stopped.recv_timeout(Duration::from_millis(5)).is_err() {
            longest = longest.max(timed(|| other.push(&Mail::new(32)).unwrap()).1);
        }
        longest
    });
    let states = [State::Waiting, State::Delayed, State::Retrying, State::Running, State::Dead];
    let mut filters = vec![Filter::all(), Filter::all().key("none"), Filter::all().id(rows as u64)];
    filters.extend(states.map(|state| Filter::all().state(state)));
    for queue in [&backlog, &late, &dead] {
        let pages = filters.iter().map(|it| timed(|| queue.tasks(it, 0, 100).unwrap()).1);
        println!("pages of {:8} {:.0?}", queue.name(), Vec::from_iter(pages));
    }
    println!("stats {:.0?}", timed(|| backlog.stats().unwrap()).1);
    let (count, took) = timed(|| dead.retry_now(&Filter::all()).unwrap());
    println!("retry_now {:.0} a second", count as f64 / took.as_secs_f64());
    let (count, took) = timed(|| dead.cancel(&Filter::all()).unwrap());
    println!("cancel {:.0} a second", count as f64 / took.as_secs_f64());
    stop.send(()).unwrap();
    println!("the slowest push meanwhile {:.0?}", pusher.join().unwrap());
}

/// A task's way from its push to its start, before and after 300,000 tasks beside an old snapshot.
pub async fn beside_a_snapshot(new_database: impl AsyncFn(&str) -> String) {
    let url = new_database("").await;
    let (store, (sender, started)) = (Store::open(&url).unwrap(), mpsc::channel());
    let queue = store.queue::<Mail>("mail").unwrap();
    let handler = move |_| {
        let _ = sender.send(());
        Ok::<(), Infallible>(())
    };
    queue.serve(&PoolFactory::get("mail"), handler).unwrap();
    let mut backup = sqlx::PgPool::connect(&url).await.unwrap().acquire().await.unwrap();
    let snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM pool_factory_tasks";
    sqlx::raw_sql(snapshot).execute(&mut *backup).await.unwrap();

    let mail = Mail::new(32);
    let round_trips = |when| {
        let way = |push: &dyn Fn()| {
            let trip = |_| timed(|| (push(), started.recv().unwrap())).1.as_secs_f64() * 1e6;
            median(&mut Vec::from_iter((0..1000).map(trip))).unwrap()
        };
        let plain = way(&|| queue.push(&mail).unwrap());
        let keyed = way(&|| queue.task(&mail).key(fastrand::u64(..)).push().unwrap());
        println!("{when:6} {plain:6.0} µs, with a key {keyed:6.0} µs");
    };
    round_trips("before");
    fill(&queue, 200_000);
    let keyed = (0..100_000).map(|key| queue.task(&mail).key(key % 5000).push_async());
    futures::future::try_join_all(keyed).await.unwrap();
    started.iter().take(300_000).count();
    round_trips("after");
}
