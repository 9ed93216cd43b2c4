//! The one shutdown hook that deregisters the whole process.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Error;
use super::session::Session;
use crate::sync::Mutex;
use crate::sys::fork::PerProcess;
use crate::{Lifecycle, Phase};

/// Every session that has been asked to register something; `None` until the hook is added.
static SESSIONS: PerProcess<Mutex<Option<Vec<Weak<Session>>>>> = PerProcess::new();

/// Has the nodes of `session` removed when the process ends.
pub(super) fn enlist(session: &Arc<Session>) -> Result<(), Error> {
    let mut sessions = SESSIONS.get().lock();
    // Asked under the lock: the hook takes it later, so it sees whoever is let in here.
    if Lifecycle::is_stopping() {
        return Err(Error::ShuttingDown);
    }
    if sessions.is_none() {
        match Lifecycle::hook_fallible(Phase::Deregister, "zookeeper", leave) {
            Ok(_) => {}
            Err(crate::Error::ShuttingDown) => return Err(Error::ShuttingDown),
            Err(refusal) => return Err(Error::Os(refusal.to_string())),
        }
    }
    let sessions = sessions.get_or_insert_default();
    let newcomer = Arc::downgrade(session);
    sessions.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&newcomer));
    sessions.push(newcomer);
    Ok(())
}

/// Leaves every ensemble side by side, so that one that is down delays no other.
fn leave() -> Result<(), String> {
    // A hook that is cut off cannot say what failed, so give up a little before that.
    let limit = Lifecycle::time_left().map_or(Duration::MAX, |left| left - left / 5);
    let sessions: Vec<_> =
        SESSIONS.get().lock().iter().flatten().filter_map(Weak::upgrade).collect();
    let departures: Vec<_> = sessions.iter().map(|session| session.registrar.close()).collect();
    let failures: Vec<_> = departures
        .into_iter()
        .filter_map(|departure| departure.within(limit).wait().err())
        .map(|error| error.to_string())
        .collect();
    if failures.is_empty() { Ok(()) } else { Err(failures.join("; ")) }
}
