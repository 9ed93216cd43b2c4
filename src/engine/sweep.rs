//! Finishing, outside the pool's lock, the tasks that a drain has dropped all at once.
//!
//! There are three passes, and a shutdown takes all its pools through one before the next: every
//! handle resolves, then every rescue is booked, and only then may a destructor take its time.
//!
//! A batch belongs to the sweeping thread alone. Its tasks are counted as dropped already, so the report
//! is right even if the sweep is late. A handle that is cancelled meanwhile finds its task in no queue,
//! and leaves it to the sweep.

use std::sync::Arc;

use super::cleanup::CleanupGuard;
use super::end;
use super::queue::{Batch, Chunk, Job, Peek};
use super::state::{Engine, Locked, UserCode};
use crate::job::{Awaited, Place, Resolution, TaskRef};
use crate::ledger::{Entry, Loss, Losses};
use crate::spare::Lane;

/// How many tasks are finished under the pool's lock at a time.
const AT_ONCE: usize = 256;

pub(crate) struct Sweep {
    engine: Arc<Engine>,
    batches: Vec<(Batch, Entry)>,
    cleanup: Arc<CleanupGuard>,
}

impl Sweep {
    /// `None` if nothing has been dropped.
    pub(super) fn take(locked: &mut Locked<'_>, cleanup: &Arc<CleanupGuard>) -> Option<Self> {
        if locked.dropped.is_empty() {
            return None;
        }
        let (engine, cleanup) = (Arc::clone(locked.engine()), Arc::clone(cleanup));
        Some(Self { engine, batches: std::mem::take(&mut locked.dropped), cleanup })
    }

    /// Resolves the handles, and notes the call sites.
    pub(crate) fn resolve_handles(&self) {
        let mut awaited = Vec::new();
        for (batch, entry) in &self.batches {
            let mut sites = Losses::default();
            for peek in batch.iter() {
                match peek {
                    Peek::Closure(site) => sites.add(Loss::Dropped, site, 1),
                    Peek::Task(task) => {
                        if !task.has_rescue() {
                            sites.add(Loss::Dropped, task.site(), 1);
                        }
                        if task.resolve(Resolution::Dropped) != Awaited::No {
                            awaited.push(UserCode::WakeWaiters(task.clone()));
                        }
                    }
                }
            }
            let books = &mut self.engine.state().lock().books;
            sites.iter().for_each(|(site, tasks)| books.note_unrescued(*entry, site, tasks));
        }
        self.cleanup.queue_user_code(awaited);
    }

    /// Books the rescues and frees the keys, in order.
    pub(crate) fn book_rescues(&self) {
        let mut user_code = Vec::new();
        for (batch, entry) in &self.batches {
            let tasks = batch.tasks_in_order(|task| task.has_rescue() || task.key().is_some());
            let tasks: Vec<_> = tasks.collect();
            for some in tasks.chunks(AT_ONCE) {
                self.engine.give_way();
                let mut locked = Locked::new(&self.engine);
                for &task in some {
                    match task.place() {
                        // An earlier step dropped it, and its rescue was waiting in its key's line.
                        Place::Ended(_) => end::rescue_in_order(&mut locked, task.clone()),
                        _ => end::release(&mut locked, task.clone(), *entry),
                    }
                }
                user_code.extend(locked.unlock_and_take_user_code());
            }
            let mut locked = Locked::new(&self.engine);
            end::after_sweep(&mut locked);
            user_code.extend(locked.unlock_and_take_user_code());
        }
        self.cleanup.queue_user_code(user_code);
    }

    /// Has spare threads drop what the tasks without a rescue have captured.
    pub(crate) fn queue_destructors(self) {
        let destructors = self.batches.into_iter().flat_map(|(batch, _)| {
            let (chunks, tasks) = batch.into_parts();
            let ready = chunks.into_iter().flat_map(Chunk::into_iter);
            let ready = ready.map(|mut job| Destructor(job.take_task(), job));
            ready.chain(tasks.map(|task| Destructor(Some(task), Job::default())))
        });
        self.cleanup.queue(Lane::Destructors, destructors, Destructor::run);
    }
}

struct Destructor(Option<TaskRef>, Job);

impl Destructor {
    fn run(self) {
        if let Some(task) = self.0.filter(|task| !task.has_rescue()) {
            UserCode::Discard(task).run();
        }
        drop(self.1);
    }
}
