//! One connection to PostgreSQL, and the two ways to use it.
//!
//! A direct connection keeps settings, prepared statements and a `LISTEN` for its whole life.
//! Behind a pooler the next transaction may run on another server connection, so nothing may
//! outlast a transaction there.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Config, Error, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::call::Call;
use super::errors::{at_login, may_work_plain};
use super::{Wakeup, pooler};
use crate::durable;
use crate::durable::database::Mode;

/// The server gives up on a statement before we give up on the server. It also ends the transaction
/// of a frozen client, whose locks would otherwise hold up the other replicas.
const TIMEOUTS: [&str; 3] = [
    "statement_timeout = 2500",
    "idle_in_transaction_session_timeout = 2000",
    "tcp_user_timeout = 3000",
];

/// See `statements`. A plan that is turned off looks costly, which would start the JIT compiler.
const PLANS: [&str; 6] = [
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_hashjoin = off",
    "enable_mergejoin = off",
    "enable_sort = off",
    "jit = off",
];

/// A report's filters are optional, so it is planned for the values that it has.
const REPORT: [&str; 3] =
    ["statement_timeout = '5min'", "enable_sort = on", "plan_cache_mode = auto"];

const MIGRATION: [&str; 9] = [
    "statement_timeout = 0",
    "lock_timeout = 500",
    "enable_seqscan = DEFAULT",
    "enable_bitmapscan = DEFAULT",
    "enable_hashjoin = DEFAULT",
    "enable_mergejoin = DEFAULT",
    "enable_sort = DEFAULT",
    "jit = DEFAULT",
    "plan_cache_mode = DEFAULT",
];

/// Has commits wait for the disk, or for more if the database's default says so. A value that was
/// set stays when the server reloads its defaults.
macro_rules! sync_commits {
    (is_local: $is_local:literal) => {
        concat!(
            "SELECT set_config('synchronous_commit', \
             coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), ",
            $is_local,
            ")"
        )
    };
}
const SYNC_TRANSACTION: &str = sync_commits!(is_local: true);
const SYNC_SESSION: &str = concat!("RESET synchronous_commit; ", sync_commits!(is_local: false));

/// A direct connection sends `SYNC_SESSION` along with a synced transaction if it last did so this
/// long ago. So it follows a default that has become stronger, and a busy store hardly pays for that.
const RESYNC_AFTER: Duration = Duration::from_millis(100);

/// A commit that nobody waits for longer than `ANSWER_TIMEOUT`. `END_ABANDONED_COMMITS` looks for it.
pub(super) const MARKED_COMMIT: &str = "COMMIT /* pool-factory */";

/// Ends the waits for a missing standby that this store or another has given up, or is about to.
const END_ABANDONED_COMMITS: &str = "
    SELECT pg_cancel_backend(pid) FROM pg_stat_activity
    WHERE query = $1 AND wait_event = 'SyncRep' AND usename = session_user
        AND query_start < statement_timestamp() - interval '2.5 seconds'";

/// How long a cancel request has to take effect, before it is sent again.
const CANCEL_GAP: Duration = Duration::from_millis(500);

pub(super) struct Session {
    client: Client,
    /// Reads and writes the socket while the runtime runs.
    io: JoinHandle<()>,
    /// For cancel requests, each of which needs a connection of its own.
    tls: MakeRustlsConnect,
    is_direct: bool,
    /// When `SYNC_SESSION` was last sent.
    synced_at: Instant,
    /// Set by `io` when the server has stopped waiting for a standby. It reports success all the same.
    is_unreplicated: Arc<AtomicBool>,
    prepared: HashMap<&'static str, Statement>,
}

impl Session {
    /// Logs in at the one address in `config`.
    pub(super) async fn connect(
        mut config: Config,
        tls: MakeRustlsConnect,
        listener: Option<Arc<Wakeup>>,
    ) -> Result<Self, durable::Error> {
        let connected = match config.connect(tls.clone()).await {
            // Under `prefer`, libpq also tries again without TLS.
            Err(error) if config.get_ssl_mode() == SslMode::Prefer && may_work_plain(&error) => {
                config.ssl_mode(SslMode::Disable).connect(tls.clone()).await.map_err(|_| error)
            }
            result => result,
        };
        let (client, mut connection) = connected.map_err(|error| at_login(&error))?;
        if connection.parameter("server_encoding").is_some_and(|name| name != "UTF8") {
            return Err(durable::Error::Refused("its encoding is not UTF8".into()));
        }
        let login_id = pooler::login_process_id(&client).await;
        let listens = listener.is_some();
        let is_unreplicated = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_unreplicated);
        // Notices are not logged, since a trigger's could quote a row.
        let io = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                match message {
                    AsyncMessage::Notification(note) if Some(note.process_id()) != login_id => {
                        if let Some(listener) = &listener {
                            listener.announce(note.payload());
                        }
                    }
                    AsyncMessage::Notice(notice)
                        if notice.routine() == Some("SyncRepWaitForLSN") =>
                    {
                        flag.store(true, Ordering::Relaxed);
                    }
                    _ => {}
                }
            }
        });
        let (prepared, synced_at) = (HashMap::new(), Instant::now());
        let mut session =
            Self { client, io, tls, is_direct: false, synced_at, is_unreplicated, prepared };
        let facts = "SELECT pg_backend_pid(), pg_is_in_recovery()";
        let facts = session.client.query_typed_one(facts, &[]).await.map_err(|it| at_login(&it))?;
        session.is_direct = Some(facts.get(0)) == login_id;
        if session.is_direct {
            // It cannot `LISTEN`, and a connection that only reads would stay there and lag behind.
            if facts.get(1) {
                return Err(durable::Error::unavailable("the server is a standby"));
            }
            session.set_up_direct(listens).await.map_err(|error| at_login(&error))?;
        }
        // The store works without it, if the role may not cancel.
        let marked = [(&MARKED_COMMIT as _, Type::TEXT)];
        let _ = session.client.query_typed(END_ABANDONED_COMMITS, &marked).await;
        Ok(session)
    }

    async fn set_up_direct(&self, listens: bool) -> Result<(), Error> {
        let own = [
            "pool_factory.direct = on",
            "default_transaction_isolation = 'read committed'",
            "plan_cache_mode = force_generic_plan",
        ];
        let settings = TIMEOUTS.iter().chain(&PLANS).chain(&own);
        let mut script: String = settings.map(|setting| format!("SET {setting};")).collect();
        script += SYNC_SESSION;
        if listens {
            script += "; LISTEN pool_factory";
        }
        self.client.batch_execute(&script).await
    }

    pub(super) fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// The flag that says that a commit has not reached the synchronous standby.
    pub(super) fn unreplicated_flag(&self) -> &Arc<AtomicBool> {
        &self.is_unreplicated
    }

    /// Ends what the server is doing for us, and then closes the connection. Closing alone is not
    /// enough: a server process that waits for a standby notices neither that nor a time limit, and
    /// would keep its locks and its place among `max_connections`.
    pub(super) async fn cancel_and_close(self) {
        // A cancel request can crash pgbouncer 1.18 and 1.19. The next login ends the wait instead.
        if !self.is_direct {
            return;
        }
        // A request is ignored if it comes between two statements.
        loop {
            let _ = self.client.cancel_token().cancel_query(self.tls.clone()).await;
            if timeout(CANCEL_GAP, self.client.batch_execute("")).await.is_ok() {
                return;
            }
        }
    }

    /// Closes a connection that cannot work. Behind a pooler the fault lies with one of the pooler's
    /// own connections, and it replaces one whose client leaves in the middle of a transaction.
    pub(super) async fn discard(self) {
        if !self.is_direct {
            let _ = self.client.batch_execute("BEGIN").await;
        }
    }

    /// What begins a transaction. `None` if its statements need none, which saves the server work.
    pub(super) fn opening(&self, mode: Mode, is_one_statement: bool) -> Option<String> {
        if self.is_direct && (mode == Mode::Read || mode == Mode::Synced && is_one_statement) {
            return None;
        }
        let mut settings = Vec::new();
        if !self.is_direct {
            settings.extend(TIMEOUTS.into_iter().chain(PLANS));
        }
        match mode {
            Mode::Write => settings.push("synchronous_commit = off"),
            Mode::Report => settings.extend(REPORT),
            Mode::Migrate => settings.extend(MIGRATION),
            Mode::Read | Mode::Synced => {}
        }
        let mut script = String::from("BEGIN ISOLATION LEVEL READ COMMITTED");
        for setting in settings {
            script.extend(["; SET LOCAL ", setting]);
        }
        if !self.is_direct && is_synced(mode) {
            script.extend(["; ", SYNC_TRANSACTION]);
        }
        Some(script)
    }

    /// Sends a script, the calls and another script without waiting in between. Returns the rows of
    /// each call. After an error the server skips the rest, and a `COMMIT` rolls back.
    pub(super) async fn send(
        &mut self,
        mode: Mode,
        before: Option<&str>,
        calls: &[Call<'_>],
        after: Option<&str>,
    ) -> Result<Vec<Vec<Row>>, Error> {
        // A prepared statement keeps its plan, and the other modes have planner settings of their own.
        let prepares = self.is_direct && matches!(mode, Mode::Read | Mode::Write | Mode::Synced);
        if prepares {
            self.prepare(calls).await?;
        }
        let mut resync = None;
        if self.is_direct && is_synced(mode) && self.synced_at.elapsed() >= RESYNC_AFTER {
            (resync, self.synced_at) = (Some(SYNC_SESSION), Instant::now());
        }
        let script = |sql| self.client.batch_execute(sql).map_ok(|()| None).left_future();
        let calls = calls.iter().map(|call| self.query(call, prepares).map_ok(Some).right_future());
        // Each request is queued when it is first polled, and these are first polled in order.
        let requests =
            resync.into_iter().chain(before).map(script).chain(calls).chain(after.map(script));
        join_all(requests).await.into_iter().filter_map(Result::transpose).collect()
    }

    /// Prepares the statements that are new, in one round trip.
    async fn prepare(&mut self, calls: &[Call<'_>]) -> Result<(), Error> {
        let mut new: Vec<&Call<'_>> = Vec::new();
        for call in calls {
            if !self.prepared.contains_key(call.sql) && new.iter().all(|it| it.sql != call.sql) {
                new.push(call);
            }
        }
        let client = &self.client;
        let statements = join_all(new.iter().map(|call| async move {
            let types: Vec<_> = call.params.iter().map(|(_, kind)| kind.clone()).collect();
            client.prepare_typed(call.sql, &types).await
        }));
        for (call, statement) in new.iter().zip(statements.await) {
            self.prepared.insert(call.sql, statement?);
        }
        Ok(())
    }

    async fn query(&self, call: &Call<'_>, is_prepared: bool) -> Result<Vec<Row>, Error> {
        let rows = if is_prepared {
            let values = call.params.iter().map(|(value, _)| value);
            self.client.query_raw(&self.prepared[call.sql], values).await?
        } else {
            let typed = call.params.iter().map(|(value, kind)| (value, kind.clone()));
            self.client.query_typed_raw(call.sql, typed).await?
        };
        rows.try_collect().await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Otherwise it would keep the socket open for as long as an answer is missing.
        self.io.abort();
    }
}

fn is_synced(mode: Mode) -> bool {
    matches!(mode, Mode::Synced | Mode::Migrate)
}
