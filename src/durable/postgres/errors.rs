//! What an error of tokio-postgres means for the caller, the transaction and the connection.

use std::error::Error as _;
use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio_postgres::error::{DbError, SqlState};

use crate::durable::Error;

/// The classes of SQLSTATE for connections, transaction state, prepared statements, rollbacks,
/// resources, locks, the operator's actions and system errors.
const PASSING: [&str; 8] = ["08", "25", "26", "40", "53", "55", "57", "58"];

/// The classes whose cause may lie in the session: connections, plans that no longer fit,
/// transaction state, prepared statements, names and privileges, and internal errors. A session
/// keeps the defaults of its login, such as being read-only or its `search_path`.
const OF_THE_SESSION: [&str; 6] = ["08", "0A", "25", "26", "42", "XX"];

/// pgbouncer gives all its errors the SQLSTATE 08P01, so only their text tells which ones last.
const POOLER_REFUSALS: [&str; 7] = [
    "authentication failed",
    "does not exist",
    "login rejected",
    "no such database",
    "no such user",
    "SSL required",
    "unsupported startup parameter",
];

pub(super) fn silence(limit: Duration) -> Error {
    Error::unavailable(format!("no answer within {limit:.1?}"))
}

pub(super) fn at_login(error: &tokio_postgres::Error) -> Error {
    let is_lasting = match error.as_db_error() {
        Some(answer) if *answer.code() == SqlState::PROTOCOL_VIOLATION => {
            POOLER_REFUSALS.iter().any(|text| answer.message().contains(text))
        }
        _ => is_tls_refusal(error),
    };
    if is_lasting { Error::Refused(describe(error)) } else { classify(error) }
}

pub(super) fn classify(error: &tokio_postgres::Error) -> Error {
    let is_lasting = match error.as_db_error() {
        Some(answer) => !is_in(answer, &PASSING),
        // Anything but the network is a matter of authentication or settings.
        None => error.source().is_some_and(|cause| !cause.is::<io::Error>()),
    };
    if is_lasting { Error::Refused(describe(error)) } else { Error::Unavailable(describe(error)) }
}

/// Whether a login without TLS may work: the handshake failed, or the server has no rule for an
/// encrypted login.
pub(super) fn may_work_plain(error: &tokio_postgres::Error) -> bool {
    let is_cut = |cause: &io::Error| {
        matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)
    };
    is_tls_refusal(error)
        || io_cause(error).is_some_and(is_cut)
        || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

/// Whether the server has said that it undid the transaction, for a cause that another try may avoid.
pub(super) fn has_rolled_back(error: &tokio_postgres::Error) -> bool {
    let causes = [
        SqlState::LOCK_NOT_AVAILABLE,
        SqlState::T_R_DEADLOCK_DETECTED,
        SqlState::READ_ONLY_SQL_TRANSACTION,
        SqlState::INVALID_SQL_STATEMENT_NAME,
    ];
    error.code().is_some_and(|state| causes.contains(state))
}

/// Whether a new connection might not have this error.
pub(super) fn may_be_the_sessions(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_none_or(|answer| is_in(answer, &OF_THE_SESSION))
}

/// The error's own text names only its kind. Whatever can quote a payload or a key is left out: the
/// server's details, and the message of a data exception or of a trigger that refuses.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    let Some(answer) = error.as_db_error() else {
        return match error.source() {
            Some(cause) => format!("{error}: {cause}"),
            None => error.to_string(),
        };
    };
    let is_raised = matches!(answer.routine(), Some("exec_stmt_raise" | "exec_stmt_assert"));
    let message = if is_raised && !is_in(answer, &PASSING) {
        "a trigger or function raised an error, whose text is in the server's log"
    } else if is_in(answer, &["22"]) {
        "a value is not valid; the server's log says which"
    } else {
        answer.message()
    };
    format!("{message} (SQLSTATE {})", answer.code().code())
}

fn is_in(answer: &DbError, classes: &[&str]) -> bool {
    classes.iter().any(|class| answer.code().code().starts_with(class))
}

/// Whether one side's TLS said no. A handshake that was only cut is a fault of the network.
fn is_tls_refusal(error: &tokio_postgres::Error) -> bool {
    let cause = io_cause(error).and_then(io::Error::get_ref);
    cause.is_some_and(|it| {
        it.is::<rustls::Error>() || it.is::<rustls::pki_types::InvalidDnsNameError>()
    })
}

fn io_cause(error: &tokio_postgres::Error) -> Option<&io::Error> {
    error.source()?.downcast_ref()
}
