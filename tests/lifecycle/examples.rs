//! The examples, built and run as a user would.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use libc::{SIGKILL, SIGTERM};
use pool_factory::Phase;

use crate::support::End::{Code, Signal};
use crate::support::*;

const CLIENTS: usize = 3;

/// Sends jobs until the worker refuses one or goes away, and gives those that it acknowledged.
fn client(address: &str, client: usize, busy: mpsc::Sender<()>) -> Vec<String> {
    let mut worker = BufReader::new(TcpStream::connect(address).unwrap());
    let mut acknowledged = Vec::new();
    let mut answer = String::new();
    loop {
        let job = format!("{client}-{}", acknowledged.len());
        answer.clear();
        let sent = worker.get_mut().write_all(format!("{job}\n").as_bytes());
        if sent.and_then(|()| worker.read_line(&mut answer)).is_err() || answer != "ok\n" {
            return acknowledged;
        }
        acknowledged.push(job);
        if acknowledged.len() == 1 {
            busy.send(()).unwrap();
        }
    }
}

struct Round {
    end: End,
    acknowledged: usize,
    lost: usize,
}

/// Puts a worker under load, calls `stop` on it, and checks each acknowledgement against its output.
fn under_load(program: &Program, stop: impl FnOnce(&Running)) -> Round {
    let mut worker = program.start();
    let address = worker.line_after("listening on ");
    let (busy, is_busy) = mpsc::channel();
    let clients: Vec<_> = (0..CLIENTS)
        .map(|index| {
            let (address, busy) = (address.clone(), busy.clone());
            thread::spawn(move || client(&address, index, busy))
        })
        .collect();
    drop(busy);
    assert_eq!(is_busy.iter().take(CLIENTS).count(), CLIENTS);
    stop(&worker);

    let worker = worker.finish();
    let jobs: Vec<_> = worker.stdout.iter().filter_map(|line| line.strip_prefix("done ")).collect();
    let done: HashSet<_> = jobs.iter().copied().collect();
    assert_eq!(done.len(), jobs.len(), "a job ran twice");
    let acknowledged: Vec<_> = clients.into_iter().flat_map(|c| c.join().unwrap()).collect();
    let lost = acknowledged.iter().filter(|job| !done.contains(job.as_str())).count();
    Round { end: worker.end, acknowledged: acknowledged.len(), lost }
}

/// `SIGTERM_ROUNDS=200` makes it the full-length test.
#[test]
fn no_acknowledged_job_is_lost_to_sigterm_at_a_random_moment() {
    let rounds = env::var("SIGTERM_ROUNDS").map_or(20, |rounds| rounds.parse().unwrap());
    let worker = cargo::example("worker");
    let mut random = fastrand::Rng::with_seed(0x5167_7E53);
    let mut round = |signal| {
        let moment = Duration::from_micros(random.u64(..50_000));
        under_load(&worker, |worker| {
            thread::sleep(moment);
            worker.signal(signal);
        })
    };
    let mut acknowledged = 0;
    for index in 0..rounds {
        let round = round(SIGTERM);
        assert_eq!((round.end, round.lost), (Signal(SIGTERM), 0), "in round {index}");
        acknowledged += round.acknowledged;
    }
    let control = (0..20).map(|_| round(SIGKILL).lost).find(|&lost| lost > 0);
    let control = control.expect("this load is too light to show a loss");
    println!("rounds={rounds} acknowledged={acknowledged} lost=0 lost_to_one_sigkill={control}");
}

fn stop_script() -> Program {
    Program::new("sh").args([&*format!("{}/examples/worker/stop.sh", cargo::ROOT)])
}

#[test]
fn the_stop_script_waits_for_the_worker_to_drain() {
    let folder = tempfile::tempdir().unwrap();
    let pid_file = folder.path().join("worker.pid");
    let worker = cargo::example("worker");
    thread::scope(|scope| {
        let mut script = None;
        let round = under_load(&worker, |worker| {
            fs::write(&pid_file, format!("{}\n", worker.id())).unwrap();
            script = Some(scope.spawn(|| stop_script().args(pid_file.to_str()).run()));
        });
        assert_eq!((round.end, round.lost), (Code(0), 0));
        script.unwrap().join().unwrap().expect(Code(0), &[]);
    });
}

#[test]
fn the_stop_script_kills_a_process_that_takes_too_long() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            pool_factory::Lifecycle::hook(Phase::Flush, "hangs", hang).unwrap();
            ready();
        },
        |program| {
            let mut child = program.start();
            child.hear("ready");
            let script = stop_script().args([&*child.id().to_string(), "0"]).run();
            script.expect(Code(1), &[]).expect_stderr(&["killing it"]);
            child.finish().expect(Signal(SIGKILL), &[]);
        },
    );
}

#[test]
fn the_stop_script_is_content_with_a_process_that_is_gone() {
    // Above the largest id that Linux or macOS gives out.
    let script = stop_script().args(["999999999"]).run();
    assert_eq!((script.end, &*script.stdout[0]), (Code(0), "999999999 is not running"));
}

#[test]
fn the_stop_script_refuses_what_is_no_process_id() {
    let empty = tempfile::NamedTempFile::new().unwrap();
    for target in ["", "no-such.pid", empty.path().to_str().unwrap()] {
        stop_script().args([target]).run().expect(Code(2), &[]).expect_stderr(&["neither"]);
    }
    stop_script().run().expect(Code(2), &[]).expect_stderr(&["usage"]);
}

/// A request whose body is sent apart from its head.
struct Request(BufReader<TcpStream>);

impl Request {
    fn begin(address: &str, line: &str, headers: &str) -> std::io::Result<Self> {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(Duration::from_secs(20)))?;
        let head = format!("{line} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n{headers}\r\n");
        stream.write_all(head.as_bytes())?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Returns once the handler is waiting for the body.
    fn order(address: &str, length: usize) -> Self {
        let headers = format!("content-length: {length}\r\nexpect: 100-continue\r\n");
        let mut request = Self::begin(address, "POST /orders", &headers).unwrap();
        let mut interim = [0; 25];
        request.0.read_exact(&mut interim).unwrap();
        assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
        request
    }

    fn status(mut self, body: &str) -> std::io::Result<String> {
        self.0.get_mut().write_all(body.as_bytes())?;
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(line.split(' ').nth(1).ok_or(std::io::ErrorKind::UnexpectedEof)?.into())
    }
}

#[test]
fn the_axum_service_turns_unready_lingers_stops_accepting_finishes_requests_and_drains() {
    let mut service = cargo::example("axum_service").start();
    let address = service.line_after("listening on ");
    let ready = || Request::begin(&address, "GET /ready", "").and_then(|get| get.status("")).ok();
    let wait_while_ready_is = |status: &str, since: Instant| {
        while ready().as_deref() == Some(status) {
            assert!(since.elapsed() < Duration::from_secs(20), "/ready stays {status}");
            thread::sleep(ms(10));
        }
    };
    assert_eq!(ready().unwrap(), "200");
    let in_flight = Request::order(&address, 4);

    let signalled = Instant::now();
    service.signal(SIGTERM);
    wait_while_ready_is("200", signalled);
    assert_eq!(ready().unwrap(), "503");
    assert_eq!(Request::order(&address, 6).status("linger").unwrap(), "202");

    wait_while_ready_is("503", signalled);
    assert_eq!(ready(), None);
    assert!(signalled.elapsed() >= Duration::from_secs(3));
    assert_eq!(in_flight.status("slow").unwrap(), "202");

    let service = service.finish();
    service.expect(Signal(SIGTERM), &[]);
    let receipts = ["sent the receipt for \"linger\"", "sent the receipt for \"slow\""];
    assert_eq!(service.stdout[1..], receipts);
}
