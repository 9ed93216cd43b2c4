//! Telling whether a set of pools has nothing left to do.
//!
//! Asking each pool in turn loses work, even when asked twice: A is seen empty, B's last task submits
//! to A and ends, B is seen empty. But counts only grow, and a task is counted as finished only after
//! whatever it submitted was counted as accepted. So sum all that have *finished*, then look for new
//! pools, then sum all that were *accepted*. If the sums are equal, there was a moment between them
//! when no task was left, and with intake closed only a task could have brought another.

use std::sync::Arc;

use crate::engine::Engine;
use crate::engine::close::progress;

/// `members` is called twice, and may have grown the second time.
pub(crate) fn is_quiet(members: impl Fn() -> Vec<Arc<Engine>>) -> bool {
    let done: i128 = members().iter().map(|pool| progress(pool, None).done).sum();
    let begun: i128 = members().iter().map(|pool| progress(pool, None).begun).sum();
    done == begun
}
