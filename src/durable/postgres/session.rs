//! One connection to PostgreSQL, and the two ways to use it.
//!
//! A direct connection keeps settings, prepared statements and a `LISTEN` for its whole life.
//! Behind a pooler the next transaction may run on another server connection, so nothing may
//! outlast a transaction there.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;

use futures::future::join_all;
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::{AsyncMessage, Client, Error, Row, Statement};

use super::call::Call;
use super::url::Target;
use super::{Wakeup, pooler};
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

pub(super) struct Session {
    client: Client,
    /// Reads and writes the socket while the runtime runs.
    io: JoinHandle<()>,
    is_direct: bool,
    /// Whether this database's commits wait for the disk without being told to.
    syncs_by_default: bool,
    is_utf8: bool,
    prepared: HashMap<&'static str, Statement>,
}

impl Session {
    pub(super) async fn connect(
        target: &Target,
        listens: bool,
        wakeup: &Arc<Wakeup>,
    ) -> Result<Self, Error> {
        let Target { config, tls, .. } = target;
        let (client, mut connection) = match config.connect(tls.clone()).await {
            // Under `prefer`, libpq also tries again without TLS if the handshake failed or the
            // server has no rule for an encrypted login.
            Err(error) if config.get_ssl_mode() == SslMode::Prefer && may_work_plain(&error) => {
                let mut plain = config.clone();
                plain.ssl_mode(SslMode::Disable).connect(tls.clone()).await.map_err(|_| error)?
            }
            result => result?,
        };
        let is_utf8 = connection.parameter("server_encoding").is_none_or(|name| name == "UTF8");
        let login_id = pooler::login_process_id(&client).await;
        let wakeup = Arc::clone(wakeup);
        let io = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(note) = message
                    && Some(note.process_id()) != login_id
                {
                    wakeup.announce(note.payload());
                }
            }
        });
        let prepared = HashMap::new();
        let mut session =
            Self { client, io, is_direct: false, syncs_by_default: false, is_utf8, prepared };

        let facts = "SELECT pg_backend_pid(), current_setting('synchronous_commit') <> 'off'";
        let facts = session.client.query_typed_one(facts, &[]).await?;
        session.is_direct = Some(facts.try_get(0)?) == login_id;
        session.syncs_by_default = facts.try_get(1)?;
        if session.is_direct {
            let own = [
                "pool_factory.direct = on",
                "default_transaction_isolation = 'read committed'",
                "plan_cache_mode = force_generic_plan",
            ];
            let settings = TIMEOUTS.iter().chain(&PLANS).chain(&own);
            let mut script: String = settings.map(|setting| format!("SET {setting};")).collect();
            // A value that the session has set stays when the server's default changes.
            script += "SELECT set_config('synchronous_commit', coalesce(
                           nullif(current_setting('synchronous_commit'), 'off'), 'on'), false);";
            if listens {
                script += "LISTEN pool_factory";
            }
            session.client.batch_execute(&script).await?;
            session.syncs_by_default = true;
        }
        Ok(session)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    pub(super) fn is_utf8(&self) -> bool {
        self.is_utf8
    }

    /// What begins a transaction. `None` if its statements need none, which saves the server work.
    pub(super) fn opening(&self, mode: Mode, is_one_statement: bool) -> Option<String> {
        if self.is_direct && (mode == Mode::Read || mode == Mode::Synced && is_one_statement) {
            return None;
        }
        let mut script = String::from("BEGIN ISOLATION LEVEL READ COMMITTED");
        let sync = match mode {
            Mode::Write => Some("synchronous_commit = off"),
            Mode::Synced | Mode::Migrate if !self.syncs_by_default => {
                Some("synchronous_commit = on")
            }
            _ => None,
        };
        let special: &[&str] = match mode {
            Mode::Report => &REPORT,
            Mode::Migrate => &MIGRATION,
            Mode::Read | Mode::Write | Mode::Synced => &[],
        };
        let local = TIMEOUTS.into_iter().chain(PLANS).filter(|_| !self.is_direct);
        for setting in local.chain(sync).chain(special.iter().copied()) {
            script.extend(["; SET LOCAL ", setting]);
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
        let script = |sql| self.client.batch_execute(sql).map_ok(|()| None).left_future();
        let calls = calls.iter().map(|call| self.query(call, prepares).map_ok(Some).right_future());
        // Each request is queued when it is first polled, and these are first polled in order.
        let requests = before.map(script).into_iter().chain(calls).chain(after.map(script));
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

fn may_work_plain(error: &Error) -> bool {
    let cause = std::error::Error::source(error);
    cause.is_some_and(|cause| cause.is::<native_tls::Error>())
        || error.code().is_some_and(|state| state.code() == "28000")
}
