//! Replicas are replaced under load. With `SOAK_SECONDS`, that goes on for so long, and the database is
//! crashed and dumped too.
//!
//! The load runs on the runtime's workers, so the test's own thread is free to block.

mod ledger;
mod load;
mod replica;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::env;
use std::time::{Duration, Instant};

use pool_factory::durable::Store;
use sqlx::PgPool;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::http::Api;
use crate::server::{PASSWORD, Server, url};
use crate::support::PATIENCE;
use ledger::{Failure, Ledger, QUEUES, ReplicaId, Subject};
use load::Client;
use replica::Replica;

const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;
const CLIENTS: i64 = 3;

#[derive(Clone, Copy, Debug)]
enum Step {
    Deploy,
    Kill,
    CrashDatabase,
    DumpDatabase,
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_fails_after_sigterm_and_nothing_is_lost_after_that_or_a_kill() {
    let soak = env::var("SOAK_SECONDS").ok().map(|seconds| {
        Duration::from_secs(seconds.parse().expect("SOAK_SECONDS must be a whole number"))
    });
    // Each step replaces the older replica, so both meet each signal.
    let mut steps = vec![Step::Deploy, Step::Deploy, Step::Kill, Step::Kill];
    if soak.is_some() {
        steps.extend([Step::CrashDatabase, Step::DumpDatabase]);
    }

    let mut site = Site::start().await;
    loop {
        for &step in &steps {
            site.take(step).await;
        }
        if site.began.elapsed() >= soak.unwrap_or_default() {
            break;
        }
    }
    site.stop_load().await;
    site.report();
    site.check_requests();
    site.check_tasks().await;
}

/// Two replicas under load, and their database.
struct Site {
    clients: JoinSet<()>,
    balancer: watch::Sender<BTreeMap<ReplicaId, Api>>,
    /// The oldest is first.
    replicas: VecDeque<Replica>,
    last_id: ReplicaId,
    ledger: watch::Sender<Ledger>,
    kills: HashMap<ReplicaId, Instant>,
    steps: Vec<(Instant, Step)>,
    began: Instant,
    database_url: String,
    server: Server,
}

impl Site {
    async fn start() -> Self {
        let server = Server::start();
        let mut site = Self {
            clients: JoinSet::new(),
            balancer: watch::Sender::default(),
            replicas: VecDeque::new(),
            last_id: 0,
            ledger: watch::Sender::default(),
            kills: HashMap::new(),
            steps: Vec::new(),
            began: Instant::now(),
            database_url: url(server.port, "postgres"),
            server,
        };
        site.add_replica().await;
        site.add_replica().await;
        for number in 0..CLIENTS {
            let (balancer, ledger) = (site.balancer.subscribe(), site.ledger.clone());
            site.clients.spawn(Client { number, balancer, ledger }.run());
        }
        site
    }

    async fn take(&mut self, step: Step) {
        self.steps.push((Instant::now(), step));
        match step {
            Step::Deploy => self.deploy().await,
            Step::Kill => self.kill().await,
            Step::CrashDatabase => self.crash_database(),
            Step::DumpDatabase => self.dump_database(),
        }
        self.wait_for_new_calls().await;
        self.wait_for_promises().await;
    }

    async fn deploy(&mut self) {
        self.add_replica().await;
        let old = self.oldest_with_running_task().await;
        let email = format!("slow-{}@example.com", self.steps.len());
        let slow = old.begin_slow_signup(&email);
        old.signal(SIGTERM);

        // A balancer learns of the signal from its probe, and sends a few more requests even then.
        let probing = async { while old.api.is_ready().await.unwrap() {} };
        timeout(PATIENCE, probing).await.expect("the replica stayed ready");
        self.wait_for_answers(&old, 5).await;
        self.take_out_of_balancer(&old);

        let answer = slow.finish();
        assert!(answer.contains("200 OK"), "{answer}");
        self.ledger.send_modify(|ledger| ledger.promise(("mail", email), 0));
        assert_eq!(old.wait(), Some(SIGTERM));
    }

    async fn kill(&mut self) {
        let old = self.oldest_with_running_task().await;
        self.kills.insert(old.id, Instant::now());
        old.signal(SIGKILL);
        self.take_out_of_balancer(&old);
        assert_eq!(old.wait(), Some(SIGKILL));
        self.add_replica().await;
    }

    fn crash_database(&self) {
        let began = Instant::now();
        self.server.run("pg_ctl restart -m immediate -D data -l log");
        self.ledger.send_modify(|ledger| ledger.outages.push(began..Instant::now()));
    }

    fn dump_database(&self) {
        let port = self.server.port;
        self.server.run(&format!(
            "PGPASSWORD={PASSWORD} pg_dump -h 127.0.0.1 -p {port} -U app -f dump.sql postgres"
        ));
    }

    async fn add_replica(&mut self) {
        self.last_id += 1;
        let replica = Replica::start(self.last_id, &self.database_url, &self.ledger).await;
        self.balancer.send_modify(|apis| drop(apis.insert(replica.id, replica.api.clone())));
        self.replicas.push_back(replica);
    }

    fn take_out_of_balancer(&self, replica: &Replica) {
        self.balancer.send_modify(|apis| drop(apis.remove(&replica.id)));
    }

    /// Its webhooks hang from now on. So it is sure to end with a task that another must run again.
    async fn oldest_with_running_task(&mut self) -> Replica {
        let replica = self.replicas.pop_front().unwrap();
        replica.mocks.set_mode("warehouse/hung", "").await;
        let has_hung = |ledger: &Ledger| ledger.hung_calls.contains_key(&replica.id);
        assert!(self.comes_about(has_hung).await, "the replica ran no webhook");
        replica
    }

    async fn wait_for_answers(&self, replica: &Replica, more: u64) {
        let answers = |ledger: &Ledger| ledger.answers.get(&replica.id).copied().unwrap_or(0);
        let target = answers(&self.ledger.borrow()) + more;
        let has_answered = self.comes_about(|ledger| answers(ledger) >= target).await;
        assert!(has_answered, "the replica stopped answering");
    }

    async fn wait_for_new_calls(&self) {
        let targets = QUEUES.map(|queue| (queue, self.ledger.borrow().num_calls(queue) + 3));
        for (queue, target) in targets {
            let goes_on = self.comes_about(|ledger| ledger.num_calls(queue) >= target).await;
            assert!(goes_on, "{queue} stands still after {:?}", self.steps.last());
        }
    }

    /// Waits until all that has been acknowledged so far has been delivered.
    async fn wait_for_promises(&self) {
        let now = Instant::now();
        if !self.comes_about(|ledger| ledger.open_since(now).next().is_none()).await {
            let missing: Vec<_> = self.ledger.borrow().open_since(now).cloned().collect();
            panic!("after {:?}, these were not delivered: {missing:?}", self.steps.last());
        }
    }

    async fn comes_about(&self, condition: impl FnMut(&Ledger) -> bool) -> bool {
        timeout(PATIENCE, self.ledger.subscribe().wait_for(condition)).await.is_ok()
    }

    async fn stop_load(&mut self) {
        self.balancer.send_replace(BTreeMap::new());
        std::mem::take(&mut self.clients).join_all().await;
        self.wait_for_promises().await;
    }

    /// A request may fail only if it met a killed replica, or a database that was down.
    fn check_requests(&self) {
        let ledger = self.ledger.borrow();
        for Failure { replica, time, error } in &ledger.failures {
            let met_kill = self.kills.get(replica).is_some_and(|kill| *kill < time.end);
            let met_outage =
                ledger.outages.iter().any(|down| down.start < time.end && time.start < down.end);
            assert!(met_kill || met_outage, "in {:?}: {error:?}", self.step_at(time.end));
        }
    }

    async fn check_tasks(&self) {
        assert_eq!(self.ledger.borrow().lost(), Vec::<&Subject>::new());

        // A request that failed may have committed or not, but its task has done the same.
        let database = PgPool::connect(&self.database_url).await.unwrap();
        for (queue, sql) in [
            ("mail", "SELECT email FROM customers"),
            ("webhooks", "SELECT id::text FROM carts WHERE is_ordered"),
        ] {
            let rows: Vec<String> = sqlx::query_scalar(sql).fetch_all(&database).await.unwrap();
            let rows: HashSet<_> = rows.iter().collect();
            let agrees =
                |ledger: &Ledger| ledger.delivered_by(queue).collect::<HashSet<_>>() == rows;
            assert!(self.comes_about(agrees).await, "{queue} has not delivered just its rows");
        }

        let store = Store::open_existing(&self.database_url).unwrap();
        for queue in QUEUES {
            assert_eq!(store.queue::<()>(queue).unwrap().dead_letters(0, 10).unwrap(), []);
        }
    }

    fn step_at(&self, time: Instant) -> Step {
        let last_begun = self.steps.iter().rfind(|(began, _)| *began <= time);
        last_begun.unwrap_or(&self.steps[0]).1
    }

    fn report(&self) {
        let ledger = self.ledger.borrow();
        println!(
            "{:.0?}, {} steps: {} requests acknowledged, {} failed, {} tasks lost, {} calls repeated",
            self.began.elapsed(),
            self.steps.len(),
            ledger.answers.values().sum::<u64>(),
            ledger.failures.len(),
            ledger.lost().len(),
            ledger.repeats,
        );
        for queue in QUEUES {
            let (stall, end) = ledger.longest_stall(queue);
            println!(
                "{queue}: {} calls; longest stall {stall:.2?} ({:?}); longest gap {:.2?}",
                ledger.num_calls(queue),
                self.step_at(end),
                ledger.longest_gap(queue),
            );
        }
    }
}
