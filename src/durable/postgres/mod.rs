//! A store in PostgreSQL, which replicas on several machines can share.
//!
//! The client is async, so that each wait has a time limit and several statements share a round
//! trip. Its runtime belongs to the store's thread, and runs only while that thread waits for it.

mod pooler;
mod session;
mod statements;
mod url;

use std::collections::HashSet;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, mem};

use session::{Call, Session};
pub(super) use statements::DIALECT;
use tokio::runtime::{self, Runtime};
use tokio::sync::Notify;
use tokio::time::{timeout, timeout_at};
use tokio_postgres::types::Type;
use url::Target;

use super::database::{Database, Dialect, Mode, Param, Row};
use super::error::{Error, Fault};
use crate::sync::Mutex;

/// A server that takes longer to answer is given up, and the next transaction connects afresh.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// The most statements that wait to be sent together. Each can hold megabytes.
const PIPELINE: usize = 4;

pub(super) struct Postgres {
    target: Target,
    session: Option<Session>,
    /// The transaction that has begun, until the server is told of it.
    unsent_begin: Option<Mode>,
    unsent: Vec<Call>,
    /// Whether the server has a transaction open.
    is_in_transaction: bool,
    interruption: Option<Instant>,
    wakeup: Arc<Wakeup>,
    runtime: Runtime,
}

impl Postgres {
    pub(super) fn open(url: &str) -> Result<Self, Fault> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self {
            target: url::parse(url)?,
            session: None,
            unsent_begin: None,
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
        let connecting = Session::connect(&self.target, &self.wakeup);
        let error = match self.runtime.block_on(async { timeout(limit, connecting).await }) {
            Ok(Ok(session)) if session.is_utf8() => return Ok(session),
            Ok(Ok(_)) => Error::Refused("its encoding is not UTF8".into()),
            Ok(Err(error)) => classify(&error),
            Err(_) => silence(limit),
        };
        Err(Fault { can_repeat: matches!(error, Error::Unavailable(_)), error })
    }

    /// Sends all that is unsent, and then the script `after`. Returns the rows of the last statement.
    fn send(&mut self, after: Option<&str>) -> Result<Vec<tokio_postgres::Row>, Fault> {
        let (calls, limit) = (mem::take(&mut self.unsent), self.limit(ANSWER_TIMEOUT));
        let Some(session) = &mut self.session else {
            return Err(Error::unavailable("the connection is closed").into());
        };
        let is_commit = after == Some("COMMIT");
        let is_one_statement = is_commit && calls.len() <= 1;
        let before = self.unsent_begin.take().and_then(|it| session.opening(it, is_one_statement));
        self.is_in_transaction |= before.is_some();
        let after = after.filter(|_| !is_commit || self.is_in_transaction);

        let sending = session.send(before.as_deref(), &calls, after);
        match self.runtime.block_on(async { timeout(limit, sending).await }) {
            Ok(Ok(rows)) => {
                self.is_in_transaction &= !is_commit;
                Ok(rows)
            }
            Ok(Err(error)) => {
                let error = classify(&error);
                // A commit that got no answer may have happened.
                let can_repeat = !is_commit && matches!(error, Error::Unavailable(_));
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
        (self.unsent_begin, self.is_in_transaction) = (Some(mode), false);
        Ok(())
    }

    fn script(&mut self, sql: &'static str) -> Result<(), Fault> {
        self.send(Some(sql)).map(drop)
    }

    fn execute(&mut self, sql: &'static str, params: &[Param<'_>]) -> Result<(), Fault> {
        if self.unsent.len() >= PIPELINE {
            self.send(None)?;
        }
        self.unsent.push(Call::new(sql, params));
        Ok(())
    }

    fn query(
        &mut self,
        sql: &'static str,
        params: &[Param<'_>],
        each: &mut dyn FnMut(&dyn Row),
    ) -> Result<(), Fault> {
        self.unsent.push(Call::new(sql, params));
        for row in self.send(None)? {
            each(&row);
        }
        Ok(())
    }

    fn last_query(
        &mut self,
        sql: &'static str,
        params: &[Param<'_>],
        each: &mut dyn FnMut(&dyn Row),
    ) -> Result<(), Fault> {
        self.unsent.push(Call::new(sql, params));
        for row in self.send(Some("COMMIT"))? {
            each(&row);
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
        self.unsent_begin = None;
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
