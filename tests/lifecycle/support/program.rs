//! A child process with a deadline on every wait. It is killed if its test fails.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::os;

/// Reached only by a child that hangs.
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Program {
    words: Vec<OsString>,
    variables: Vec<(String, OsString)>,
}

impl Program {
    pub fn new(path: impl Into<OsString>) -> Self {
        Self { words: vec![path.into()], variables: Vec::new() }
    }

    pub fn args<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Self {
        let mut program = self.clone();
        program.words.extend(args.into_iter().map(OsString::from));
        program
    }

    /// Runs through a launcher, such as `nohup`.
    pub fn under(&self, launcher: &[&str]) -> Self {
        let mut program = self.clone();
        program.words.splice(..0, launcher.iter().map(OsString::from));
        program
    }

    pub fn env(&self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut program = self.clone();
        program.variables.push((name.into(), value.as_ref().into()));
        program
    }

    pub fn start(&self) -> Running {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        for name in ["POOL_FACTORY_BUDGET", "POOL_FACTORY_GRACE", "NOTIFY_SOCKET", "RUST_BACKTRACE"]
        {
            command.env_remove(name);
        }
        command.envs(self.variables.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        os::start_with_defaults(&mut command);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));

        let (sender, lines) = mpsc::channel();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        let mut stderr = child.stderr.take().unwrap();
        let stderr = Some(thread::spawn(move || {
            let mut text = String::new();
            stderr.read_to_string(&mut text).unwrap();
            text
        }));
        Running { child, lines, stdout: Vec::new(), stderr }
    }

    pub fn run(&self) -> Finished {
        self.start().finish()
    }

    /// Starts the child, and sends it `signal` once it has said `ready`.
    pub fn signalled(&self, signal: i32) -> Running {
        let mut child = self.start();
        child.hear("ready");
        child.signal(signal);
        child
    }
}

pub struct Running {
    child: Child,
    lines: Receiver<String>,
    stdout: Vec<String>,
    stderr: Option<JoinHandle<String>>,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    #[allow(dead_code)]
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&self, signal: i32) {
        os::kill(self.id(), signal);
    }

    /// Ends one [`wait_for_go`](super::wait_for_go).
    pub fn go(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Waits for the child to [`say`](super::say) `event`.
    #[track_caller]
    pub fn hear(&mut self, event: &str) {
        assert_eq!(self.line_after(&format!("> {event}")), "");
    }

    /// Waits for a line that starts with `prefix`, and gives the rest of it.
    #[track_caller]
    pub fn line_after(&mut self, prefix: &str) -> String {
        let until = Instant::now() + DEADLINE;
        while self.read_line(until) {
            if let Some(rest) = self.stdout.last().unwrap().strip_prefix(prefix) {
                return rest.into();
            }
        }
        panic!("the child ended without {prefix:?}: {:#?}", self.collect());
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let until = Instant::now() + DEADLINE;
        while self.read_line(until) {}
        self.collect()
    }

    /// False once the child has closed its output.
    #[track_caller]
    fn read_line(&mut self, until: Instant) -> bool {
        match self.lines.recv_timeout(until.saturating_duration_since(Instant::now())) {
            Ok(line) => self.stdout.push(line),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => {
                self.child.kill().unwrap();
                panic!("the child hung: {:#?}", self.collect());
            }
        }
        true
    }

    fn collect(&mut self) -> Finished {
        let status = self.child.wait().unwrap();
        Finished {
            end: status.code().map_or_else(|| End::Signal(status.signal().unwrap()), End::Code),
            stdout: std::mem::take(&mut self.stdout),
            stderr: self.stderr.take().unwrap().join().unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Code(i32),
    Signal(i32),
}

#[derive(Debug)]
pub struct Finished {
    pub end: End,
    pub stdout: Vec<String>,
    pub stderr: String,
}

impl Finished {
    /// Everything that the child said but `ready`, in order.
    pub fn said(&self) -> Vec<&str> {
        // The test harness writes unfinished lines of its own.
        let events = self.stdout.iter().filter_map(|line| Some(line.split_once("> ")?.1));
        events.filter(|&event| event != "ready").collect()
    }

    #[track_caller]
    pub fn expect(&self, end: End, said: &[&str]) -> &Self {
        assert_eq!((self.end, &self.said()[..]), (end, said), "{self:#?}");
        self
    }

    /// Checks that stderr has each of `parts`, in this order.
    #[track_caller]
    pub fn expect_stderr(&self, parts: &[&str]) -> &Self {
        let mut rest = &self.stderr[..];
        for part in parts {
            let found = rest.split_once(part);
            rest = found.unwrap_or_else(|| panic!("no {part:?} in its place: {self:#?}")).1;
        }
        self
    }
}
