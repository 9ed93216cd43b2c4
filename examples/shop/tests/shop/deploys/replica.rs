//! A process of the shop.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use shop::mocks;
use tokio::sync::watch;

use super::ledger::{Ledger, ReplicaId};
use crate::http::Api;
use crate::support::PATIENCE;

pub struct Replica {
    pub id: ReplicaId,
    pub api: Api,
    /// Each has its own, so that a test can make the tasks of just one replica hang.
    pub mocks: Api,
    process: Child,
}

impl Replica {
    pub async fn start(id: ReplicaId, database_url: &str, ledger: &watch::Sender<Ledger>) -> Self {
        let ledger = ledger.clone();
        let on_call = move |call| ledger.send_modify(|ledger| ledger.receive(id, call));
        let mocks = Api::serve(mocks::router(on_call)).await;
        let mut process = Command::new(env!("CARGO_BIN_EXE_shop"))
            .env_clear()
            .env("DATABASE_URL", database_url)
            .env("LISTEN", "127.0.0.1:0")
            .env("SERVICES_URL", mocks.url())
            .env("REMIND_AFTER", "200ms")
            .env("POOL_FACTORY_GRACE", "200ms")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();

        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim_end().strip_prefix("listening on ").expect("it did not start");
        Self { id, api: Api::at(address.parse().unwrap()), mocks, process }
    }

    /// The signal's number is the same on every Unix.
    pub fn signal(&self, signal: i32) {
        let kill = format!("kill -{signal} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Waits for its end, and gives the signal that it died by.
    pub fn wait(mut self) -> Option<i32> {
        self.process.wait().unwrap().signal()
    }

    /// Begins a signup, and holds its body back.
    pub fn begin_slow_signup(&self, email: &str) -> SlowSignup {
        let body = serde_json::json!({ "email": email }).to_string();
        let head = format!(
            "POST /customers HTTP/1.1\r\nHost: shop\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\nExpect: 100-continue\r\n\r\n",
            body.len()
        );
        let idle = self.exchange("GET /ready HTTP/1.1\r\nHost: shop\r\n\r\n", "HTTP/1.1 200");
        SlowSignup { idle, signup: self.exchange(&head, "HTTP/1.1 100"), body }
    }

    fn exchange(&self, request: &str, answer: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.api.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut start = vec![0; answer.len()];
        stream.read_exact(&mut start).unwrap();
        assert_eq!(String::from_utf8_lossy(&start), answer);
        stream
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A request that is still in flight when its replica stops accepting.
pub struct SlowSignup {
    /// The replica closes this connection at that moment.
    idle: TcpStream,
    signup: TcpStream,
    body: String,
}

impl SlowSignup {
    /// Waits for that moment, sends the body, and gives the answer.
    pub fn finish(mut self) -> String {
        self.idle.read_to_end(&mut Vec::new()).unwrap();
        self.signup.write_all(self.body.as_bytes()).unwrap();
        let mut answer = String::new();
        self.signup.read_to_string(&mut answer).unwrap();
        answer
    }
}
