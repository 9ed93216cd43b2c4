//! One server for all the tests, a private corner of it for each, and a view from outside.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use pool_factory::discovery::{Builder, Discovery, ServiceCache};
use tokio::net::TcpSocket;
use zookeeper_client::{self as zk, Acls, Client, CreateMode, Stat};

use crate::link::Link;
use crate::zookeeper::ZooKeeper;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// A session timeout for tests that wait for an expiry.
pub const BRIEF: Duration = Duration::from_secs(1);
/// A session timeout for tests in which no session may expire.
pub const LONG: Duration = Duration::from_secs(60);

pub static SERVER: LazyLock<ZooKeeper> = LazyLock::new(ZooKeeper::start);

/// Makes a JVM that one test starts for itself cheaper to start.
pub const QUICK_START: &str = "-XX:TieredStopAtLevel=1";

/// The lines of `zoo.cfg` for an ensemble of three. `port` gives a port for the numbered server.
pub fn ensemble_settings(mut port: impl FnMut(usize) -> u16) -> String {
    let member = |id| format!("server.{id}=127.0.0.1:{}:{}\n", port(id), port(id));
    format!("initLimit=100\nsyncLimit=50\n{}", [1, 2, 3].map(member).concat())
}

/// Ports that refuse connections, and that nobody else can take while this value lives.
#[derive(Default)]
pub struct ClosedPorts(Vec<TcpSocket>);

impl ClosedPorts {
    pub fn add(&mut self) -> u16 {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let port = socket.local_addr().unwrap().port();
        self.0.push(socket);
        port
    }
}

/// Checks that `connect` fails and names `cause`. A slow machine gets more time to find it.
#[track_caller]
pub fn fails_to_connect(builder: Builder, cause: &str) {
    let mut timeout = Duration::from_millis(500);
    loop {
        let error = builder.clone().timeout(timeout).connect().unwrap_err().to_string();
        if error.contains(cause) {
            return;
        }
        assert!(timeout < PATIENCE / 2, "{error:?} does not say {cause:?}");
        timeout *= 2;
    }
}

/// Settings under which a slow machine causes neither a timeout nor an expiry.
pub fn patient(servers: &str) -> Builder {
    Discovery::builder(servers).timeout(PATIENCE).leave_timeout(PATIENCE).session_timeout(LONG)
}

/// A chroot of its own on the shared server. Paths are relative to its `/services`.
pub struct Site {
    pub chroot: String,
    /// A plain ZooKeeper client, in a session of its own.
    pub client: Client,
}

impl Site {
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        capture_the_log();
        let chroot = format!("/site-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        Self { client: plain_client(&SERVER.address()), chroot }
    }

    pub fn servers(&self) -> String {
        format!("{}{}", SERVER.address(), self.chroot)
    }

    pub fn builder(&self) -> Builder {
        patient(&self.servers())
    }

    pub fn connect(&self) -> Discovery {
        self.builder().connect().unwrap()
    }

    /// A link that can be broken, and the connection string that leads through it.
    pub fn link(&self) -> (Link, String) {
        let link = Link::to(SERVER.address());
        let servers = format!("{}{}", link.address(), self.chroot);
        (link, servers)
    }

    pub fn path(&self, path: &str) -> String {
        format!("{}/services/{path}", self.chroot)
    }

    pub fn stat(&self, path: &str) -> Option<Stat> {
        block_on(self.client.check_stat(&self.path(path))).unwrap()
    }

    pub fn children(&self, path: &str) -> Vec<String> {
        let mut names = match block_on(self.client.list_children(&self.path(path))) {
            Err(zk::Error::NoNode) => Vec::new(),
            listed => listed.unwrap(),
        };
        names.sort();
        names
    }

    pub fn create(&self, path: &str, data: &str, mode: CreateMode, acls: Acls<'_>) {
        let path = self.path(path);
        let directory = CreateMode::Persistent.with_acls(Acls::anyone_all());
        block_on(self.client.mkdir(path.rsplit_once('/').unwrap().0, &directory)).unwrap();
        block_on(self.client.create(&path, data.as_bytes(), &mode.with_acls(acls))).unwrap();
    }

    /// Creates an ephemeral node, as another program would.
    pub fn put(&self, path: &str, data: &str) {
        self.create(path, data, CreateMode::Ephemeral, Acls::anyone_all());
    }

    pub fn delete(&self, path: &str) {
        block_on(self.client.delete(&self.path(path), None)).unwrap();
    }
}

fn plain_client(servers: &str) -> Client {
    struct OnThread;

    impl spawns_core::Spawn for OnThread {
        fn spawn(&self, task: spawns_core::Task) {
            thread::spawn(move || block_on(Pin::from(task.future)));
        }
    }

    static SPAWNER: &(dyn spawns_core::Spawn + Sync) = &OnThread;
    let _scope = spawns_core::enter(SPAWNER);
    block_on(Client::connector().with_session_timeout(LONG).connect(servers)).unwrap()
}

pub fn listed(cache: &ServiceCache) -> Vec<String> {
    cache.addresses().iter().map(ToString::to_string).collect()
}

/// Waits until `cache` holds exactly `expected`.
#[track_caller]
pub fn settles_on(cache: &ServiceCache, expected: &[&str]) {
    let settled = cache.wait_until(PATIENCE, |addresses| {
        addresses.iter().map(ToString::to_string).eq(expected.iter().copied())
    });
    assert!(settled, "{cache:?} never became {expected:?}");
}

/// Waits for something that sends no event.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never happened that {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Everything that this process has written to `log` or `tracing`, at any level.
static LOG: LazyLock<Mutex<Vec<u8>>> = LazyLock::new(|| {
    struct Capture;

    impl Write for Capture {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            LOG.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    subscriber.with_ansi(false).with_writer(|| Capture).init();
    Mutex::default()
});

pub fn capture_the_log() {
    LazyLock::force(&LOG);
}

/// Waits for a line of the log that contains all of `parts`.
#[track_caller]
pub fn is_logged(parts: &[&str]) {
    let matches = |line: &str| parts.iter().all(|part| line.contains(part));
    eventually(&format!("{parts:?} was logged"), || logged().lines().any(matches));
}

pub fn logged() -> String {
    String::from_utf8_lossy(&LOG.lock().unwrap()).into_owned()
}
