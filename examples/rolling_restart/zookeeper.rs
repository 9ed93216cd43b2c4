//! A throwaway ZooKeeper server on loopback. The tests and the benchmark use it too.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

const INSTALL: &str = "on Debian or Ubuntu, run: apt-get install default-jdk-headless \
    libzookeeper-java libcurator-discovery-java libcurator-recipes-java";

/// Runs the server until its own stdin ends, so that no way of ending this process leaves a JVM
/// behind. The data directory, `$0`, goes too unless the line `keep` came first.
const SUPERVISOR: &str = r#"trap '' INT
"$@" & echo $! > "$0/pid"
read -r wish; kill -KILL $!; wait; [ "$wish" = keep ] || rm -rf "$0""#;

/// A `java` command with Curator on its class path.
#[allow(dead_code, reason = "only the tests and the benchmark need it")]
pub fn java_with_curator() -> Command {
    java(&["curator-x-discovery", "curator-recipes", "jackson-core", "slf4j-nop"])
}

/// A `java` command with the named jars of `/usr/share/java` on its class path.
fn java(jars: &[&str]) -> Command {
    let jars: Vec<_> = jars.iter().map(|name| format!("/usr/share/java/{name}.jar")).collect();
    for jar in &jars {
        assert!(Path::new(jar).exists(), "{jar} is missing; {INSTALL}");
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).any(|directory| directory.join("java").exists());
    assert!(found, "java is missing; {INSTALL}");
    let mut java = Command::new("java");
    java.args(["-XX:-UsePerfData", "-cp", &jars.join(":")]);
    java
}

/// A free port below those that the OS hands out, so that it stays free across a restart.
pub fn free_port() -> u16 {
    static TAKEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    std::iter::repeat_with(|| fastrand::u16(15_000..30_000))
        .filter(|&port| TAKEN.lock().expect("nothing panics under the lock").insert(port))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("the candidates never end")
}

pub struct ZooKeeper {
    directory: PathBuf,
    port: u16,
    java_options: Vec<String>,
    supervisor: Child,
}

impl ZooKeeper {
    /// Starts a server, and waits until it serves.
    pub fn start() -> Self {
        let server = Self::spawn(1, "", &[]);
        server.wait_until_serving();
        server
    }

    /// Starts the server numbered `id` without waiting for it. `settings` are added to `zoo.cfg`.
    pub fn spawn(id: usize, settings: &str, java_options: &[&str]) -> Self {
        let directory = tempfile::tempdir().expect("a temporary directory").keep();
        let port = free_port();
        let config = format!(
            "tickTime=200\nmaxSessionTimeout=60000\ndataDir={}\nforceSync=no\npreAllocSize=1024\n\
             clientPort={port}\nclientPortAddress=127.0.0.1\nmaxClientCnxns=0\n\
             admin.enableServer=false\n4lw.commands.whitelist=*\n{settings}",
            directory.display()
        );
        fs::write(directory.join("zoo.cfg"), config).expect("zoo.cfg is written");
        fs::write(directory.join("myid"), id.to_string()).expect("myid is written");
        let java_options: Vec<_> = java_options.iter().map(ToString::to_string).collect();
        Self { supervisor: launch(&directory, &java_options), directory, port, java_options }
    }

    /// Stops the server with SIGSTOP. Its sockets stay open, and nothing answers on them.
    #[allow(dead_code, reason = "only the tests need it")]
    pub fn freeze(&self) {
        let pid = fs::read_to_string(self.directory.join("pid")).expect("the server has started");
        let kill = Command::new("sh").args(["-c", &format!("kill -STOP {pid}")]).status();
        assert!(kill.expect("sh starts").success());
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Kills the server, runs `meanwhile`, and starts the server again on the same data.
    #[allow(dead_code, reason = "only the tests need it")]
    pub fn restart(&mut self, meanwhile: impl FnOnce()) {
        let mut stdin = self.supervisor.stdin.take().expect("stdin is piped");
        writeln!(stdin, "keep").expect("the supervisor listens");
        self.supervisor.wait().expect("the supervisor ends");
        meanwhile();
        self.supervisor = launch(&self.directory, &self.java_options);
        self.wait_until_serving();
    }

    /// The answer to one of ZooKeeper's four-letter commands.
    pub fn ask(&self, command: &str) -> std::io::Result<String> {
        let mut stream = TcpStream::connect(self.address())?;
        stream.set_read_timeout(Some(Duration::from_secs(2)))?;
        stream.write_all(command.as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        Ok(answer)
    }

    pub fn wait_until_serving(&self) {
        let started = Instant::now();
        while !self.ask("srvr").is_ok_and(|answer| answer.contains("Mode:")) {
            if started.elapsed() > Duration::from_secs(60) {
                let output = fs::read_to_string(self.directory.join("output")).unwrap_or_default();
                panic!("ZooKeeper did not start:\n{output}");
            }
            thread::sleep(Duration::from_millis(50));
        }
    }
}

fn launch(directory: &Path, java_options: &[String]) -> Child {
    // A TLS port needs `netty-codec`, which Debian leaves off the class path of ZooKeeper.
    let java = java(&["zookeeper", "netty-codec", "slf4j-nop"]);
    let output = fs::File::create(directory.join("output")).expect("the output file is created");
    Command::new("sh")
        .args(["-c", SUPERVISOR])
        .arg(directory)
        .arg(java.get_program())
        .args(java.get_args())
        .args(java_options)
        .arg("org.apache.zookeeper.server.quorum.QuorumPeerMain")
        .arg(directory.join("zoo.cfg"))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(output)
        .spawn()
        .expect("sh starts")
}

impl Drop for ZooKeeper {
    fn drop(&mut self) {
        // Waiting closes the supervisor's stdin first.
        let _ = self.supervisor.wait();
    }
}
