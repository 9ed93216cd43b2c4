//! The scenarios. Each measurement has a process and a database of its own.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs};

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

const SCENARIOS: [(&str, &str); 16] = [
    ("push-1", "a second"),
    ("push-32", "a second"),
    ("push-32-threads", "a second"),
    ("push-64k", "a second"),
    ("run-20k", "a second"),
    ("run-500k", "a second"),
    ("run-delayed", "a second"),
    ("run-keyed", "a second"),
    ("run-64k", "a second"),
    ("run-async", "a second"),
    ("run-sleeping", "a second"),
    ("unique", "pushes a second"),
    ("start", "µs"),
    ("start-elsewhere", "µs"),
    ("kill", "ms"),
    ("idle", "µs of CPU a second"),
];

const PUSH_TIME: Duration = Duration::from_secs(1);

/// A slower run is cut off, and its rate so far is reported.
const RUN_LIMIT: Duration = Duration::from_secs(10);

/// Longer than any contestant takes to recover with its default settings.
const KILL_LIMIT: Duration = Duration::from_secs(480);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mail {
    to: String,
    body: String,
}

impl Mail {
    /// The body is random letters, so that no database can compress it away.
    pub fn new(bytes: usize) -> Self {
        let body = std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect();
        Self { to: "user@example.com".into(), body }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    Ready,
    /// Due in a day.
    Delayed,
    /// Spread over this many keys.
    Keyed(usize),
}

pub trait Contestant: Clone + Send + Sync + 'static {
    const HAS_KEYS: bool = false;

    async fn open(address: &str) -> Self;

    /// Returns when the task is synced to disk.
    fn push(&self, mail: &Mail) -> impl Future<Output = ()> + Send;

    /// The same, from a plain thread.
    fn push_blocking(&self, mail: &Mail, runtime: &tokio::runtime::Handle) {
        runtime.block_on(self.push(mail));
    }

    async fn fill(&self, mails: Vec<Mail>, how: Fill);

    /// Lets the query planner see the tasks that were just stored.
    async fn analyze(&self) {}

    /// Starts to run tasks in the background. Each decodes its payload and calls `handle`.
    async fn serve(&self);

    /// The same with an async handler, for a contestant whose usual handlers are not async.
    async fn serve_async(&self) {
        self.serve().await;
    }

    /// Pushes a task that replaces the waiting task of its key.
    fn push_unique(&self, _: &Mail, _key: usize) -> impl Future<Output = ()> + Send {
        async { unreachable!("only a contestant that has keys is asked") }
    }
}

static HANDLED: AtomicU64 = AtomicU64::new(0);
static GOAL: AtomicU64 = AtomicU64::new(0);
static REACHED: Notify = Notify::const_new();
static IS_VICTIM: AtomicBool = AtomicBool::new(false);
static SLEEPS: AtomicBool = AtomicBool::new(false);
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static REACHED_AT: AtomicU64 = AtomicU64::new(0);

/// A number from the environment, for trying other sizes, or other settings of a peer.
pub fn setting(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Whether `handle` will block until the process is killed.
pub fn is_victim() -> bool {
    IS_VICTIM.load(Relaxed)
}

/// How many handlers must be able to run at once, if they sleep.
pub fn sleepers() -> Option<usize> {
    SLEEPS.load(Relaxed).then_some(2000)
}

/// What an async handler calls.
pub async fn handle_async(mail: Mail) {
    if sleepers().is_some() {
        sleep(Duration::from_millis(50)).await;
    }
    handle(mail);
}

pub fn handle(mail: Mail) {
    std::hint::black_box(mail);
    if is_victim() {
        println!("started");
        std::thread::sleep(2 * KILL_LIMIT);
    }
    if HANDLED.fetch_add(1, Relaxed) + 1 == GOAL.load(Relaxed) {
        REACHED_AT.store(EPOCH.elapsed().as_nanos() as u64, Relaxed);
        REACHED.notify_one();
    }
}

/// The time from the start of `action` until `count` more tasks have started.
async fn time_to_handle(count: u64, limit: Duration, action: impl Future) -> Option<Duration> {
    GOAL.store(HANDLED.load(Relaxed) + count, Relaxed);
    let began = EPOCH.elapsed();
    action.await;
    timeout(limit, REACHED.notified()).await.ok()?;
    Some(Duration::from_nanos(REACHED_AT.load(Relaxed)) - began)
}

/// Runs the scenarios that the arguments name, or all, and prints the median of `ROUNDS` runs.
pub async fn run<C: Contestant>(name: &str, new_database: impl AsyncFn(&str) -> String) {
    if let Ok([scenario, address]) =
        env::var("SCENARIO").and_then(|it| Ok([it, env::var("ADDRESS")?]))
    {
        if let Some(value) = measure::<C>(&scenario, &address).await {
            println!("{value}");
        }
        std::process::exit(0);
    }
    let chosen: Vec<_> = env::args().skip(2).collect();
    let rounds = setting("ROUNDS", 3);
    for (scenario, unit) in SCENARIOS {
        if !chosen.is_empty() && !chosen.iter().any(|it| it == scenario) {
            continue;
        }
        let mut values = Vec::new();
        for _ in 0..rounds {
            let folder = tempfile::tempdir().unwrap();
            let address = new_database(folder.path().join("tasks.db").to_str().unwrap()).await;
            let output = child(scenario, &address).output().unwrap();
            assert!(output.status.success(), "{name} failed in {scenario}");
            values.extend(String::from_utf8_lossy(&output.stdout).trim().parse::<f64>());
        }
        match median(&mut values) {
            Some(value) => println!("{name:18}{scenario:17}{value:9.0} {unit:20}{values:.0?}"),
            None => println!("{name:18}{scenario:17}no result"),
        }
    }
}

fn child(scenario: &str, address: &str) -> Command {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(env::args().skip(1)).env("SCENARIO", scenario).env("ADDRESS", address);
    child.stdout(Stdio::piped()).stderr(Stdio::inherit());
    child
}

pub fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

async fn measure<C: Contestant>(scenario: &str, address: &str) -> Option<f64> {
    if scenario == "kill" {
        return kill::<C>(address).await;
    }
    SLEEPS.store(scenario == "run-sleeping", Relaxed);
    let queue = C::open(address).await;
    match scenario {
        "push-1" => Some(push_from_threads(&queue, 1, 32).await),
        "push-32" => Some(push_from_tasks(&queue, 32).await),
        "push-32-threads" => Some(push_from_threads(&queue, 32, 32).await),
        "push-64k" => Some(push_from_threads(&queue, 1, 64 << 10).await),
        "run-20k" => Some(drain(&queue, 20_000, 32, Fill::Ready).await),
        "run-500k" => Some(drain(&queue, 500_000, 32, Fill::Ready).await),
        "run-delayed" => {
            fill(&queue, 500_000, 32, Fill::Delayed).await;
            Some(drain(&queue, 20_000, 32, Fill::Ready).await)
        }
        "run-keyed" if C::HAS_KEYS => {
            Some(drain(&queue, 20_000, 32, Fill::Keyed(setting("KEYS", 1000))).await)
        }
        "run-64k" => Some(drain(&queue, 2000, 64 << 10, Fill::Ready).await),
        "run-async" => Some(drain_async(&queue, 20_000).await),
        "run-sleeping" => Some(drain_async(&queue, 100_000).await),
        "unique" if C::HAS_KEYS => Some(push_unique(&queue).await),
        "start" => start(&queue, &queue).await,
        "start-elsewhere" => start(&C::open(address).await, &queue).await,
        "idle" => {
            queue.serve().await;
            sleep(Duration::from_secs(1)).await;
            let before = cpu_time();
            sleep(Duration::from_secs(5)).await;
            Some((cpu_time() - before) / 5e3)
        }
        "victim" => {
            IS_VICTIM.store(true, Relaxed);
            queue.serve().await;
            queue.push(&Mail::new(32)).await;
            std::future::pending().await
        }
        _ => None,
    }
}

async fn push_from_tasks(queue: &impl Contestant, callers: usize) -> f64 {
    let began = Instant::now();
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..callers {
        let (queue, mail, mut count) = (queue.clone(), Mail::new(32), 0.0);
        tasks.spawn(async move {
            while began.elapsed() < PUSH_TIME {
                queue.push(&mail).await;
                count += 1.0;
            }
            count
        });
    }
    tasks.join_all().await.iter().sum::<f64>() / began.elapsed().as_secs_f64()
}

async fn push_from_threads(queue: &impl Contestant, callers: usize, bytes: usize) -> f64 {
    let began = Instant::now();
    let mut threads = tokio::task::JoinSet::new();
    for _ in 0..callers {
        let (queue, mail, mut count) = (queue.clone(), Mail::new(bytes), 0.0);
        let runtime = tokio::runtime::Handle::current();
        threads.spawn_blocking(move || {
            while began.elapsed() < PUSH_TIME {
                queue.push_blocking(&mail, &runtime);
                count += 1.0;
            }
            count
        });
    }
    threads.join_all().await.iter().sum::<f64>() / began.elapsed().as_secs_f64()
}

async fn fill(queue: &impl Contestant, count: usize, bytes: usize, how: Fill) {
    let (mail, batch) = (Mail::new(bytes), if bytes > 1000 { 100 } else { 5000 });
    for _ in 0..count / batch {
        queue.fill(vec![mail.clone(); batch], how).await;
    }
}

async fn drain(queue: &impl Contestant, count: usize, bytes: usize, how: Fill) -> f64 {
    fill(queue, count, bytes, how).await;
    queue.analyze().await;
    rate(count, queue.serve()).await
}

async fn drain_async(queue: &impl Contestant, count: usize) -> f64 {
    fill(queue, count, 32, Fill::Ready).await;
    queue.analyze().await;
    rate(count, queue.serve_async()).await
}

/// 32 callers push on 1,000 unique keys while the queue is served. The time lasts until the last run.
async fn push_unique(queue: &impl Contestant) -> f64 {
    const EACH: usize = 300;
    queue.serve_async().await;
    let (began, mut callers) = (Instant::now(), tokio::task::JoinSet::new());
    for _ in 0..32 {
        let (queue, mail) = (queue.clone(), Mail::new(32));
        callers.spawn(async move {
            for _ in 0..EACH {
                queue.push_unique(&mail, fastrand::usize(..1000)).await;
            }
        });
    }
    callers.join_all().await;
    let (mut handled, mut last_run) = (HANDLED.load(Relaxed), Instant::now());
    while last_run.elapsed() < Duration::from_secs(1) {
        sleep(Duration::from_millis(2)).await;
        if HANDLED.load(Relaxed) != handled {
            (handled, last_run) = (HANDLED.load(Relaxed), Instant::now());
        }
    }
    (32 * EACH) as f64 / (last_run - began).as_secs_f64()
}

async fn rate(count: usize, serve: impl Future) -> f64 {
    match time_to_handle(count as u64, RUN_LIMIT, serve).await {
        Some(time) => count as f64 / time.as_secs_f64(),
        None => HANDLED.load(Relaxed) as f64 / RUN_LIMIT.as_secs_f64(),
    }
}

/// The median time from the call of `push` to the start of the task, with pauses in between.
async fn start<C: Contestant>(producer: &C, consumer: &C) -> Option<f64> {
    consumer.serve().await;
    sleep(Duration::from_millis(200)).await;
    let (mail, mut times, began) = (Mail::new(32), Vec::new(), Instant::now());
    while began.elapsed() < Duration::from_secs(2) {
        sleep(Duration::from_millis(fastrand::u64(15..35))).await;
        let time = time_to_handle(1, Duration::from_secs(3), producer.push(&mail)).await?;
        times.push(time.as_secs_f64() * 1e6);
    }
    median(&mut times)
}

/// Kills a process in the middle of a task, and starts its successor at once.
async fn kill<C: Contestant>(address: &str) -> Option<f64> {
    let mut victim = child("victim", address).spawn().unwrap();
    BufReader::new(victim.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    sleep(Duration::from_millis(300)).await;
    let mut successor = None;
    let restart = async {
        victim.kill().unwrap();
        victim.wait().unwrap();
        successor.insert(C::open(address).await).serve().await;
    };
    Some(time_to_handle(1, KILL_LIMIT, restart).await?.as_secs_f64() * 1e3)
}

/// The nanoseconds that this process's threads have run.
fn cpu_time() -> f64 {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let stats =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.filter_map(|line| line.split(' ').next()?.parse::<f64>().ok()).sum()
}
