//! Tasks that are waited for, or cancelled, together.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::{Pool, TaskHandle};
use crate::engine::context;
use crate::error::{JoinError, Rejected};
use crate::sync::after;

impl Pool {
    /// An empty group of tasks on this pool.
    pub fn group<T>(&self) -> Group<T> {
        let (notify, finished) = mpsc::channel();
        let (notify, members) = (Arc::new(notify), BTreeMap::new());
        Group { pool: self.clone(), members, submitted: 0, helped: 0, notify, finished }
    }
}

/// Tasks that belong together. As an iterator it yields their results as they finish, and ends when
/// it is empty. Dropping it lets them run.
///
/// ```
/// let mut quotes = pool_factory::PoolFactory::get("io").group();
/// for price in [30, 10, 20] {
///     quotes.submit(move || price)?;
/// }
/// let first = quotes.next().expect("three were submitted")?;
/// quotes.cancel();
/// assert!([10, 20, 30].contains(&first));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a group is how its tasks are waited for"]
pub struct Group<T> {
    pool: Pool,
    /// By order of submission.
    members: BTreeMap<u64, Member<T>>,
    submitted: u64,
    /// The members before this one are known to have left the queue.
    helped: u64,
    notify: Arc<Sender<u64>>,
    finished: Receiver<u64>,
}

struct Member<T> {
    handle: TaskHandle<T>,
    /// Kept so that it is freed by the thread that made it, which is much cheaper.
    _notice: Waker,
}

/// Reports one member's end.
struct Notice {
    member: u64,
    notify: Arc<Sender<u64>>,
}

impl Wake for Notice {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // The group may be gone.
        let _ = self.notify.send(self.member);
    }
}

impl<T> Group<T> {
    /// Like [`Pool::submit`], with the group keeping the handle.
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it.
    #[track_caller]
    pub fn submit(&mut self, task: impl FnOnce() -> T + Send + 'static) -> Result<(), Rejected<T>>
    where
        T: Send + 'static,
    {
        let handle = self.pool.submit(task)?;
        let member = self.submitted;
        self.submitted += 1;
        let notice = Waker::from(Arc::new(Notice { member, notify: Arc::clone(&self.notify) }));
        if handle.poll_finished(&notice).is_ready() {
            notice.wake_by_ref();
        }
        self.members.insert(member, Member { handle, _notice: notice });
        Ok(())
    }

    /// How many results have not been taken.
    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether all results have been taken.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Waits for all the tasks, and gives their results in the order of submission.
    pub fn join(self) -> Vec<Result<T, JoinError>> {
        self.members.into_values().map(|member| member.handle.join()).collect()
    }

    /// Waits for all the tasks for at most `timeout`, and leaves their results in the group. True if
    /// all have finished.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let until = after(timeout);
        self.members.values().all(|member| member.handle.wait(until, Duration::ZERO))
    }

    /// [Cancels](TaskHandle::cancel) each task, and returns how many were withdrawn.
    pub fn cancel(&self) -> usize {
        // The last first: a running task that stops must not make way for one that is still queued.
        self.members.values().rev().filter(|member| member.handle.cancel()).count()
    }
}

impl<T> Iterator for Group<T> {
    type Item = Result<T, JoinError>;

    fn next(&mut self) -> Option<Self::Item> {
        let (&first, _) = self.members.first_key_value()?;
        let member = loop {
            if let Ok(member) = self.finished.try_recv() {
                break member;
            }
            // As in `TaskHandle::join`, a task of the same pool runs what it would wait for.
            match self.members.range(self.helped..).next() {
                Some((&member, Member { handle, .. })) if context::works_for(&self.pool.engine) => {
                    self.helped = member + 1;
                    handle.run_if_own();
                }
                _ if self.pool.engine.is_orphaned() => break first,
                _ => break self.finished.recv().expect("the group holds a sender"),
            }
        };
        self.members.remove(&member).map(|member| member.handle.join())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len(), Some(self.len()))
    }
}

impl<T> fmt::Debug for Group<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("pool", &self.pool).field("len", &self.len()).finish()
    }
}
