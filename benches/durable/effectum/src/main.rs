//! The scenarios of the package above, on effectum.
//!
//! ```text
//! cargo run --release -- effectum [SCENARIO]...
//! ```

#[allow(dead_code)]
#[path = "../../src/harness.rs"]
mod harness;

use std::convert::Infallible;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{mem, ptr};

use effectum::{Job, JobBuilder, JobRecoveryBehavior, JobRunner, Queue, RunningJob, Worker};
use harness::{Contestant, Fill, Mail, handle_async, setting, sleepers};
use rusqlite::ffi;

#[derive(Clone)]
struct Effectum(Arc<Queue>);

fn job(mail: &Mail) -> JobBuilder {
    Job::builder("mail").json_payload(mail).unwrap()
}

impl Contestant for Effectum {
    async fn open(path: &str) -> Self {
        // effectum means to use WAL, but misspells the pragma. The mode stays with the file.
        let file = rusqlite::Connection::open(path).unwrap();
        file.pragma_update_and_check(None, "journal_mode", "wal", |_| Ok(())).unwrap();
        file.pragma_update(None, "synchronous", "normal").unwrap();
        let sync = file.pragma_query_value(None, "synchronous", |row| row.get::<_, i64>(0));
        assert!(!matches!(sync, Ok(0 | 1)), "the pragma was not ignored");
        drop(file);
        let queue = Queue::builder(path.as_ref());
        let queue = queue.job_recovery_behavior(JobRecoveryBehavior::FailAndRetryImmediately);
        Self(Arc::new(queue.build().await.unwrap()))
    }

    async fn push(&self, mail: &Mail) {
        job(mail).add_to(&self.0).await.unwrap();
    }

    async fn fill(&self, mails: Vec<Mail>, how: Fill) {
        let delay = Duration::from_secs(if how == Fill::Delayed { 86_400 } else { 0 });
        let jobs =
            mails.iter().map(|it| job(it).run_at((SystemTime::now() + delay).into()).build());
        self.0.add_jobs(jobs.collect()).await.unwrap();
    }

    async fn serve(&self) {
        let run = |job: RunningJob, _: Arc<()>| async move {
            handle_async(job.json_payload().unwrap()).await;
            Ok::<(), Infallible>(())
        };
        let batch = sleepers().unwrap_or(setting("BATCH", 1000)) as u16;
        let worker =
            Worker::builder(&self.0, Arc::new(())).jobs([JobRunner::builder("mail", run).build()]);
        let worker = worker.max_concurrency(batch).min_concurrency(batch / 2);
        mem::forget(worker.build().await.unwrap());
    }
}

/// effectum lowers `synchronous` to NORMAL, under which a power cut loses commits, and has no setting
/// for that. This makes each connection ignore the pragma and so keep SQLite's default, FULL.
extern "C" fn keep_syncing(
    connection: *mut ffi::sqlite3,
    _: *mut *const c_char,
    _: *const ffi::sqlite3_api_routines,
) -> c_int {
    type Text = *const c_char;
    extern "C" fn check(
        _: *mut c_void,
        action: c_int,
        name: Text,
        _: Text,
        _: Text,
        _: Text,
    ) -> c_int {
        // SAFETY: for a pragma, SQLite passes its name as a C string.
        match action == ffi::SQLITE_PRAGMA && unsafe { CStr::from_ptr(name) } == c"synchronous" {
            true => ffi::SQLITE_IGNORE,
            false => ffi::SQLITE_OK,
        }
    }
    // SAFETY: SQLite passes the connection that it is opening.
    unsafe { ffi::sqlite3_set_authorizer(connection, Some(check), ptr::null_mut()) }
}

#[tokio::main]
async fn main() {
    // SAFETY: the function has the signature of an extension, and lives for ever.
    unsafe { ffi::sqlite3_auto_extension(Some(keep_syncing)) };
    harness::run::<Effectum>("effectum", async |path| path.to_owned()).await;
}
