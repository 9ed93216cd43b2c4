//! A network link to the server that a test can break.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use crate::support::PATIENCE;

#[derive(Default)]
struct State {
    /// New connections are closed at once.
    cut: bool,
    /// Bytes are accepted, and held back.
    stalled: bool,
    /// Stall at the first request that contains these bytes.
    trap: Option<Vec<u8>>,
    streams: Vec<TcpStream>,
    connections: usize,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Link {
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl Link {
    pub fn to(server: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let shared = Arc::clone(&link.shared);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = shared.state.lock().unwrap();
                state.connections += 1;
                if !state.cut {
                    let far = TcpStream::connect(&server).unwrap();
                    for (from, to) in [(&near, &far), (&far, &near)] {
                        let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                        let shared = Arc::clone(&shared);
                        thread::spawn(move || shared.forward(from, to));
                    }
                    state.streams.extend([near, far]);
                }
                shared.changed.notify_all();
            }
        });
        link
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Breaks every connection, and each new one.
    pub fn cut(&self) {
        self.update(|state| {
            state.cut = true;
            for stream in state.streams.drain(..) {
                let _ = stream.shutdown(Shutdown::Both);
            }
        });
    }

    /// Makes the server look as if it never answered.
    pub fn stall(&self) {
        self.update(|state| state.stalled = true);
    }

    /// Runs `request`, and returns once a message containing `bytes` is being held back.
    pub fn stall_at(&self, bytes: &[u8], request: impl FnOnce()) {
        self.update(|state| state.trap = Some(bytes.to_vec()));
        request();
        self.wait_until(|state| state.stalled);
    }

    pub fn mend(&self) {
        self.update(|state| (state.cut, state.stalled) = (false, false));
    }

    /// Waits until the client has tried to connect once more.
    pub fn wait_for_attempt(&self) {
        let before = self.shared.state.lock().unwrap().connections;
        self.wait_until(|state| state.connections > before);
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state.lock().unwrap());
        self.shared.changed.notify_all();
    }

    fn wait_until(&self, done: impl Fn(&State) -> bool) {
        let state = self.shared.state.lock().unwrap();
        let waited = self.shared.changed.wait_timeout_while(state, PATIENCE, |state| !done(state));
        let timed_out = waited.unwrap().1.timed_out();
        assert!(!timed_out, "the link waited in vain");
    }
}

impl Shared {
    fn forward(&self, mut from: TcpStream, mut to: TcpStream) {
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 16 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &buffer[..length];
            let mut state = self.state.lock().unwrap();
            if state.trap.take_if(|trap| bytes.windows(trap.len()).any(|w| w == *trap)).is_some() {
                state.stalled = true;
                self.changed.notify_all();
            }
            drop(self.changed.wait_while(state, |state| state.stalled).unwrap());
            if to.write_all(bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}
