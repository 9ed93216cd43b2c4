//! Handlers that run on the pool's threads.

use std::fmt::Display;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::attempt::Attempt;
use super::claim::{Claim, Failure};
use super::consumer::Launcher;
use crate::pool::stored::{Stopper, Stored, StoredEnd};
use crate::{Pool, RejectReason, task};

type Run = dyn Fn(&Claim) -> Result<(), Failure> + Send + Sync;

struct Blocking(Arc<Run>);

/// The handler gets a way to make its `Attempt`, because a task's token costs an allocation.
pub(crate) fn launcher<T: DeserializeOwned, E: Display>(
    handler: impl Fn(T, &dyn Fn() -> Attempt) -> Result<(), E> + Send + Sync + 'static,
) -> Box<dyn Launcher> {
    let run = move |claim: &Claim| {
        handler(claim.decode()?, &|| claim.attempt(task::token())).map_err(Failure::of)
    };
    Box::new(Blocking(Arc::new(run)))
}

impl Launcher for Blocking {
    fn is_async(&self) -> bool {
        false
    }

    fn launch(&self, pool: &Pool, task: Stored, mut claim: Claim) -> Result<Stopper, RejectReason> {
        let run = Arc::clone(&self.0);
        pool.submit_stored(task, move || {
            if !claim.start() {
                return StoredEnd::Returned;
            }
            let result = claim.enter(|| run(&claim));
            let (end, mailbox) = claim.finish(result);
            if let Some(mailbox) = mailbox {
                let _ = mailbox.flush();
            }
            end
        })
    }
}
