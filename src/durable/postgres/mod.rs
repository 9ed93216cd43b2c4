//! A store in PostgreSQL, which replicas on several machines can share.
//!
//! The client is async, so that each wait has a time limit and several statements share a round
//! trip. Its runtime belongs to the store's thread, and runs only while that thread waits for it.

mod backoff;
mod call;
mod certificate;
mod dialect;
mod errors;
mod hosts;
mod pooler;
mod session;
mod tls;
mod url;
mod verifier;

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use call::Call;
pub(super) use dialect::DIALECT;
use hosts::Hosts;
use session::Session;
use tokio::runtime::{self, Runtime};
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{timeout, timeout_at};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::database::{Database, Dialect, Mode, Param, Query, Row};
use super::error::{Error, Fault};
use crate::sync::Mutex;

/// A server that takes longer to answer is given up, and the next transaction connects afresh.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// The same for a `Mode::Report`, which the server ends after five minutes.
const REPORT_TIMEOUT: Duration = Duration::from_secs(5 * 60 + 3);

/// Statements wait to be sent together until their parameters have this many bytes.
const MAX_UNSENT_BYTES: usize = 1 << 20;

/// How long a call waits for the cancel request that it has sent. The request then goes on whenever
/// the runtime runs.
const CANCEL_PATIENCE: Duration = Duration::from_millis(100);

/// After this long without the runtime, the server may have closed the connection unnoticed.
const STALE_AFTER: Duration = Duration::from_millis(10);

const UNREPLICATED: &str = "the commit was not confirmed by a synchronous standby";

pub(super) struct Postgres {
    hosts: Hosts,
    session: Option<Session>,
    /// Set once the session has had an error that a new one might not have. It is used until then,
    /// because it may still do for other statements, as a read-only one does.
    replace_at: Option<Instant>,
    /// When the runtime last ran.
    polled_at: Instant,
    /// The mode of the latest transaction.
    mode: Mode,
    /// Whether a transaction has begun, and the server has not been told of it.
    is_begin_unsent: bool,
    unsent: Vec<Call<'static>>,
    /// Whether the server has a transaction open.
    is_in_transaction: bool,
    interruption: Option<Instant>,
    wakeup: Arc<Wakeup>,
    runtime: Runtime,
}

impl Postgres {
    /// It connects at the first transaction. Only if it `listens` does `wait` hear of other stores.
    pub(super) fn open(url: &str, listens: bool) -> Result<Self, Fault> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let wakeup = Arc::<Wakeup>::default();
        Ok(Self {
            hosts: Hosts::new(url::parse(url)?, listens.then(|| Arc::clone(&wakeup))),
            session: None,
            replace_at: None,
            polled_at: Instant::now(),
            mode: Mode::Read,
            is_begin_unsent: false,
            unsent: Vec::new(),
            is_in_transaction: false,
            interruption: None,
            wakeup,
            runtime: runtime.map_err(Error::unavailable)?,
        })
    }

    /// Makes sure that there is a session which is not known to be useless.
    fn connect(&mut self) -> Result<(), Fault> {
        if self.polled_at.elapsed() >= STALE_AFTER {
            // The runtime looks at the socket during the first yield, and reads it during the second.
            self.runtime.block_on(async { (yield_now().await, yield_now().await) });
        }
        let is_due = self.replace_at.is_some_and(|moment| moment <= Instant::now());
        if let Some(old) = self.session.take_if(|session| is_due || session.is_closed()) {
            let _ = self.runtime.block_on(async { timeout(CANCEL_PATIENCE, old.discard()).await });
        }
        if self.session.is_none() {
            self.replace_at = None;
            match self.runtime.block_on(self.hosts.connect(self.interruption)) {
                Ok(session) => self.session = Some(session),
                Err(error) => {
                    return Err(Fault { can_repeat: !backoff::is_refusal(&error), error });
                }
            }
        }
        Ok(())
    }

    /// Sends all that is unsent, the queries, and the script `after`. Returns each query's rows.
    fn send(
        &mut self,
        queries: &[Query<'_>],
        after: Option<&str>,
    ) -> Result<Vec<Vec<tokio_postgres::Row>>, Fault> {
        let mut calls: Vec<Call<'_>> = mem::take(&mut self.unsent);
        let deferred = calls.len();
        calls.extend(queries.iter().map(|query| Call::borrowing(query.sql, &query.params)));
        let limit = limit_until(
            self.interruption,
            match self.mode {
                Mode::Read | Mode::Write | Mode::Synced => ANSWER_TIMEOUT,
                Mode::Report => REPORT_TIMEOUT,
                Mode::Migrate => Duration::MAX,
            },
        );
        let Some(session) = &mut self.session else {
            return Err(Error::unavailable("the connection is closed").into());
        };
        let is_commit = after == Some("COMMIT");
        let is_one_statement = is_commit && calls.len() <= 1;
        let mut before = None;
        if mem::take(&mut self.is_begin_unsent) {
            before = session.opening(self.mode, is_one_statement);
        }
        self.is_in_transaction |= before.is_some();
        let after = match after {
            _ if is_commit && !self.is_in_transaction => None,
            _ if is_commit && self.mode == Mode::Synced => Some(session::MARKED_COMMIT),
            script => script,
        };

        let sending = session.send(self.mode, before.as_deref(), &calls, after);
        let answer = self.runtime.block_on(async { timeout(limit, sending).await });
        self.polled_at = Instant::now();
        let is_unreplicated = session.unreplicated_flag().swap(false, Ordering::Relaxed);
        match answer {
            Ok(Ok(_)) if is_unreplicated => Err(Error::unavailable(UNREPLICATED).into()),
            Ok(Ok(mut rows)) => {
                self.is_in_transaction &= !is_commit;
                Ok(rows.split_off(deferred))
            }
            Ok(Err(cause)) => Err(self.note_error(&cause, is_commit)),
            Err(_) => Err(self.give_up(limit).into()),
        }
    }

    fn note_error(&mut self, cause: &tokio_postgres::Error, is_commit: bool) -> Fault {
        let error = errors::classify(cause);
        if self.replace_at.is_none() && errors::may_be_the_sessions(cause) {
            self.replace_at = Some(self.hosts.note_failure(error.clone()));
            if cause.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) {
                self.hosts.move_on();
            }
        }
        // A commit that got no answer may have happened.
        let is_undone = !is_commit || errors::has_rolled_back(cause);
        Fault { can_repeat: is_undone && !backoff::is_refusal(&error), error }
    }

    /// Leaves a session that has been silent for `limit`.
    fn give_up(&mut self, limit: Duration) -> Error {
        if let Some(session) = self.session.take() {
            let is_unreplicated = Arc::clone(session.unreplicated_flag());
            self.runtime.block_on(async {
                let closing = tokio::spawn(timeout(ANSWER_TIMEOUT, session.cancel_and_close()));
                let _ = timeout(CANCEL_PATIENCE, closing).await;
            });
            if is_unreplicated.load(Ordering::Relaxed) {
                return Error::unavailable(format!("{UNREPLICATED} within {limit:.1?}"));
            }
        }
        // Only a full wait says that the host is at fault.
        if limit >= ANSWER_TIMEOUT {
            self.hosts.move_on();
        }
        errors::silence(limit)
    }
}

/// The time limit for a wait that begins now. An interruption that has passed does not count.
fn limit_until(interruption: Option<Instant>, usual: Duration) -> Duration {
    let left = interruption.and_then(|moment| moment.checked_duration_since(Instant::now()));
    left.map_or(usual, |left| left.min(usual))
}

impl Database for Postgres {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn begin(&mut self, mode: Mode) -> Result<(), Fault> {
        self.connect()?;
        (self.mode, self.is_begin_unsent, self.is_in_transaction) = (mode, true, false);
        Ok(())
    }

    fn script(&mut self, sql: &'static str) -> Result<(), Fault> {
        self.send(&[], Some(sql)).map(drop)
    }

    fn execute(&mut self, sql: &'static str, params: &[Param<'_>]) -> Result<(), Fault> {
        if self.unsent.iter().map(Call::owned_bytes).sum::<usize>() >= MAX_UNSENT_BYTES {
            self.send(&[], None)?;
        }
        let call = Call::owning(sql, params).map_err(|error| Error::Refused(error.to_string()))?;
        self.unsent.push(call);
        Ok(())
    }

    fn query_all(
        &mut self,
        queries: &[Query<'_>],
        commits: bool,
        each: &mut dyn FnMut(usize, &dyn Row),
    ) -> Result<(), Fault> {
        let results = self.send(queries, commits.then_some("COMMIT"))?;
        for (index, rows) in results.iter().enumerate() {
            for row in rows {
                each(index, row);
            }
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Fault> {
        if self.is_in_transaction || !self.unsent.is_empty() {
            self.script("COMMIT")?;
        }
        Ok(())
    }

    fn rollback(&mut self) {
        self.unsent.clear();
        self.is_begin_unsent = false;
        if self.is_in_transaction && self.script("ROLLBACK").is_err() {
            self.session = None;
        }
    }

    fn interrupt_at(&mut self, moment: Option<Instant>) {
        self.interruption = moment;
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.wakeup).into()
    }

    fn wait(&mut self, until: Option<Instant>) -> Vec<String> {
        let woken = self.wakeup.notify.notified();
        self.runtime.block_on(async {
            match until {
                Some(until) => _ = timeout_at(until.into(), woken).await,
                None => woken.await,
            }
        });
        self.polled_at = Instant::now();
        self.wakeup.announced.lock().drain().collect()
    }
}

/// What ends a wait.
#[derive(Default)]
struct Wakeup {
    notify: Notify,
    announced: Mutex<HashSet<String>>,
}

impl Wakeup {
    fn announce(&self, queue: &str) {
        self.announced.lock().insert(queue.into());
        self.notify.notify_one();
    }
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.notify.notify_one();
    }
}

impl Row for tokio_postgres::Row {
    fn optional_int(&self, column: usize) -> Option<i64> {
        match *self.columns()[column].type_() {
            Type::INT4 => self.try_get::<_, Option<i32>>(column).ok()?.map(i64::from),
            _ => self.try_get(column).ok()?,
        }
    }

    fn bytes(&self, column: usize) -> Option<&[u8]> {
        self.try_get::<_, Option<&str>>(column).ok()?.map(str::as_bytes)
    }
}
