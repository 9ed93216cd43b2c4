//! The one shutdown hook that deregisters the whole process.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Error;
use super::session::SessionState;
use crate::sync::Mutex;
use crate::sys::fork::PerProcess;
use crate::{Lifecycle, Phase};

/// Every session that has been asked to register something, or `None` until the hook is added.
/// A session's thread keeps its state alive while it has nodes to delete, so the hook also waits
/// for a `Discovery` that has just been dropped.
static SESSIONS: PerProcess<Mutex<Option<Vec<Weak<SessionState>>>>> = PerProcess::new();

/// Makes the hook delete the nodes of `session` when the process ends.
pub(super) fn add(session: &Arc<SessionState>) -> Result<(), Error> {
    let mut sessions = SESSIONS.get().lock();
    // The hook takes this lock after the shutdown has begun, so it sees every session added here.
    if Lifecycle::is_stopping() {
        return Err(Error::ShuttingDown);
    }
    if sessions.is_none() {
        match Lifecycle::hook_fallible(Phase::Deregister, "zookeeper", deregister_all) {
            Ok(_) => {}
            Err(crate::Error::ShuttingDown) => return Err(Error::ShuttingDown),
            Err(error) => return Err(Error::Os(error.to_string())),
        }
    }
    let sessions = sessions.get_or_insert_default();
    let added = Arc::downgrade(session);
    sessions.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&added));
    sessions.push(added);
    Ok(())
}

fn deregister_all() -> Result<(), String> {
    // A hook that is cut off cannot say what failed, so give up a little before that.
    let limit = Lifecycle::time_left().map_or(Duration::MAX, |left| left - left / 5);
    let sessions: Vec<_> =
        SESSIONS.get().lock().iter().flatten().filter_map(Weak::upgrade).collect();
    // Start them all before waiting for any, so that an ensemble that is down delays no other.
    let removals: Vec<_> = sessions.iter().map(|session| session.registrar.close()).collect();
    let failures: Vec<_> = (sessions.iter().zip(removals))
        .filter_map(|(session, removal)| session.finish(removal.within(limit).wait()).err())
        .map(|error| error.to_string())
        .collect();
    if failures.is_empty() { Ok(()) } else { Err(failures.join("; ")) }
}
