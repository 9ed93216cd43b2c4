//! A store in PostgreSQL, which replicas on several machines can share.
//!
//! The client is async, so that each wait has a time limit and several statements share a round
//! trip. Its runtime belongs to the store's thread, and runs only while that thread waits for it.

mod call;
mod pooler;
mod session;
mod statements;
mod url;

use std::collections::HashSet;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, mem};

use call::Call;
use session::Session;
pub(super) use statements::DIALECT;
use tokio::runtime::{self, Runtime};
use tokio::sync::Notify;
use tokio::time::{timeout, timeout_at};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use url::Target;

use super::database::{Database, Dialect, Mode, Param, Query, Row};
use super::error::{Error, Fault};
use crate::sync::Mutex;

/// A server that takes longer to answer is given up, and the next transaction connects afresh.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// The same for a `Mode::Report`, which the server ends after five minutes.
const REPORT_TIMEOUT: Duration = Duration::from_secs(5 * 60 + 3);

/// Statements wait to be sent together until their parameters have this many bytes.
const MAX_UNSENT_BYTES: usize = 1 << 20;

pub(super) struct Postgres {
    target: Target,
    session: Option<Session>,
    listens: bool,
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
        Ok(Self {
            target: url::parse(url)?,
            session: None,
            listens,
            mode: Mode::Read,
            is_begin_unsent: false,
            unsent: Vec::new(),
            is_in_transaction: false,
            interruption: None,
            wakeup: Arc::default(),
            runtime: runtime.map_err(Error::unavailable)?,
        })
    }

    /// The time limit for a wait that begins now.
    fn limit(&self, usual: Duration) -> Duration {
        let left = self.interruption.and_then(|at| at.checked_duration_since(Instant::now()));
        left.map_or(usual, |left| left.min(usual))
    }

    fn connect(&self) -> Result<Session, Fault> {
        let limit = self.limit(self.target.timeout);
        let connecting = Session::connect(&self.target, self.listens, &self.wakeup);
        let error = match self.runtime.block_on(async { timeout(limit, connecting).await }) {
            Ok(Ok(session)) if session.is_utf8() => return Ok(session),
            Ok(Ok(_)) => Error::Refused("its encoding is not UTF8".into()),
            Ok(Err(error)) => classify(&error),
            Err(_) => silence(limit),
        };
        Err(Fault { can_repeat: matches!(error, Error::Unavailable(_)), error })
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
        let limit = self.limit(match self.mode {
            Mode::Read | Mode::Write | Mode::Synced => ANSWER_TIMEOUT,
            Mode::Report => REPORT_TIMEOUT,
            Mode::Migrate => Duration::MAX,
        });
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
        let after = after.filter(|_| !is_commit || self.is_in_transaction);

        let sending = session.send(self.mode, before.as_deref(), &calls, after);
        match self.runtime.block_on(async { timeout(limit, sending).await }) {
            Ok(Ok(mut rows)) => {
                self.is_in_transaction &= !is_commit;
                Ok(rows.split_off(deferred))
            }
            Ok(Err(error)) => {
                // A commit that got no answer may have happened.
                let is_undone = !is_commit || has_rolled_back(&error);
                let error = classify(&error);
                let can_repeat = is_undone && matches!(error, Error::Unavailable(_));
                Err(Fault { error, can_repeat })
            }
            Err(_) => {
                self.session = None;
                Err(silence(limit).into())
            }
        }
    }
}

impl Database for Postgres {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn begin(&mut self, mode: Mode) -> Result<(), Fault> {
        if self.session.as_ref().is_none_or(Session::is_closed) {
            self.session = None;
            self.session = Some(self.connect()?);
        }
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

fn silence(limit: Duration) -> Error {
    Error::unavailable(format!("no answer within {limit:.1?}"))
}

/// Whether the server has said that it undid the transaction, for a lock or a deadlock.
fn has_rolled_back(error: &tokio_postgres::Error) -> bool {
    matches!(error.code(), Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED))
}

fn classify(error: &tokio_postgres::Error) -> Error {
    // The classes for connections, transaction state, rollbacks, resources, locks, the operator's
    // actions and system errors.
    const PASSING: [&str; 7] = ["08", "25", "40", "53", "55", "57", "58"];
    let is_lasting = match error.code() {
        Some(state) => !PASSING.iter().any(|class| state.code().starts_with(class)),
        // Anything but the network is a matter of TLS, authentication or settings.
        None => std::error::Error::source(error).is_some_and(|cause| !cause.is::<io::Error>()),
    };
    if is_lasting { Error::Refused(describe(error)) } else { Error::Unavailable(describe(error)) }
}

/// The error's own text names only its kind. The server's details are left out: they can quote a row.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(answer), _) => format!("{} (SQLSTATE {})", answer.message(), answer.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
