//! PostgreSQL and pgbouncer on loopback. Each ends with the test process, however that ends.
//!
//! The server's programs are those in the folder `POOL_FACTORY_POSTGRES_BIN`, or else Debian's newest.

use std::env;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::support::eventually;

pub const PASSWORD: &str = "s3cret-horse";

/// For the tests that do not disturb the server.
pub static SHARED: LazyLock<Server> = LazyLock::new(Server::start);

/// The port of a pgbouncer in transaction mode, in front of `SHARED`.
pub static POOLER: LazyLock<(u16, Child)> = LazyLock::new(|| SHARED.start_pooler());

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(folder) = env::var_os("POOL_FACTORY_POSTGRES_BIN") {
        let folder = PathBuf::from(folder);
        assert!(folder.join("initdb").exists(), "there is no initdb in {}", folder.display());
        return folder;
    }
    let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is not installed");
    let folders = versions.map(|it| it.unwrap().path().join("bin"));
    folders.filter(|it| it.join("initdb").exists()).max().unwrap()
});

pub struct Server {
    pub port: u16,
    pub folder: PathBuf,
    supervisor: Option<Child>,
}

impl Server {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        let mut server = Self { port: free_port(), folder, supervisor: None };
        if fs::metadata(&server.folder).unwrap().uid() == 0 {
            // PostgreSQL refuses to run as root. This is `nobody`.
            chown(&server.folder, Some(65534), Some(65534)).unwrap();
        }
        let cleanup = r#"read _; pg_ctl -D data -m immediate stop; rm -r "$PWD""#;
        server.supervisor = Some(server.supervise(cleanup));
        fs::write(server.folder.join("password"), PASSWORD).unwrap();
        server
            .run("initdb -D data -U app --pwfile password -A scram-sha-256 -E UTF8 --locale C -N");
        server.configure(&format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = '{}'\n\
             max_connections = 300",
            server.port,
            server.folder.display()
        ));
        server.run("pg_ctl -D data -l log start");
        server
    }

    /// Starts a pgbouncer in transaction mode, which runs until the child is dropped. Returns its port.
    pub fn start_pooler(&self) -> (u16, Child) {
        let (port, server) = (free_port(), self.port);
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={server}\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = plain\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = 4\nserver_round_robin = 1\nserver_idle_timeout = 2\n"
        );
        fs::write(self.folder.join("pgbouncer.ini"), settings).unwrap();
        fs::write(self.folder.join("users"), format!("\"app\" \"{PASSWORD}\"\n")).unwrap();
        let pooler = self.supervise("/usr/sbin/pgbouncer pgbouncer.ini & read _; kill $!");
        eventually("pgbouncer listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        (port, pooler)
    }

    /// A direct connection to the database `postgres`.
    pub fn connect(&self) -> Connection {
        Connection::open(&url(self.port, "postgres"))
    }

    /// Changes a default of the running server, and waits until it has been loaded.
    pub fn reload(&self, name: &str, value: &str) {
        let admin = self.connect();
        admin.run(&format!("ALTER SYSTEM SET {name} = '{value}'")).unwrap();
        admin.run("SELECT pg_reload_conf()").unwrap();
        eventually("the setting is loaded", || {
            admin.run(&format!("SHOW {name}")).unwrap() == [value]
        });
    }

    /// Adds settings, for the next start.
    pub fn configure(&self, lines: &str) {
        let file = self.folder.join("data/postgresql.conf");
        fs::write(&file, fs::read_to_string(&file).unwrap() + lines + "\n").unwrap();
    }

    /// Runs a shell command as the server's user, in its folder.
    pub fn run(&self, script: &str) {
        let output = self.shell(script).output().unwrap();
        let log = fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        assert!(output.status.success(), "{script}: {output:?}\n{log}");
    }

    /// Starts a script whose `read` returns when the test lets go of it.
    fn supervise(&self, script: &str) -> Child {
        let log = File::create(self.folder.join("supervised.log")).unwrap();
        let mut shell = self.shell(script);
        // A group of its own, so that Ctrl-C does not end it before it has cleaned up.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
        shell.spawn().unwrap()
    }

    fn shell(&self, script: &str) -> Command {
        let owner = fs::metadata(&self.folder).unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).current_dir(&self.folder).uid(owner.uid()).gid(owner.gid());
        shell.env_clear().env("PATH", format!("{}:/usr/bin:/bin", PROGRAMS.display()));
        shell
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.supervisor.take().map(|mut supervisor| supervisor.wait());
    }
}

pub fn url(port: u16, database: &str) -> String {
    format!("postgres://app:{PASSWORD}@127.0.0.1:{port}/{database}")
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A blocking connection.
pub struct Connection(Client, Runtime);

impl Connection {
    pub fn open(url: &str) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (client, io) = runtime.block_on(tokio_postgres::connect(url, NoTls)).unwrap();
        runtime.spawn(io);
        Self(client, runtime)
    }

    /// The first column of the result, as text.
    pub fn run(&self, sql: &str) -> Result<Vec<String>, String> {
        let answer = self.1.block_on(self.0.simple_query(sql)).map_err(|it| format!("{it:?}"))?;
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or("NULL").to_owned()),
            _ => None,
        };
        Ok(answer.into_iter().filter_map(first).collect())
    }
}
