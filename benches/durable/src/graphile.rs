//! graphile_worker, with the local queue, batched completions and recovery that its guide advises.

use std::sync::Arc;
use std::time::Duration;

use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, Worker, WorkerContext,
    WorkerOptions, WorkerRecoveryConfig, WorkerUtils,
};

use crate::harness::{Contestant, Fill, Mail, handle, handle_async, is_victim, setting, sleepers};

impl TaskHandler for Mail {
    const IDENTIFIER: &'static str = "mail";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        match is_victim() {
            true => tokio::task::spawn_blocking(|| handle(self)).await.unwrap(),
            false => handle_async(self).await,
        }
    }
}

#[derive(Clone)]
pub struct Graphile(Arc<Worker>, WorkerUtils, sqlx::PgPool);

impl Contestant for Graphile {
    const HAS_KEYS: bool = true;

    async fn open(url: &str) -> Self {
        let pool =
            sqlx::postgres::PgPoolOptions::new().max_connections(34).test_before_acquire(false);
        let pool = pool.connect(url).await.unwrap();
        let worker = WorkerOptions::default()
            .pg_pool(pool.clone())
            .define_job::<Mail>()
            .concurrency(sleepers().unwrap_or(setting("CONCURRENCY", 24)))
            .poll_interval(Duration::from_millis(500))
            .local_queue(LocalQueueConfig::default().with_size(setting("BATCH", 4000)))
            .complete_job_batch_delay(Duration::from_millis(5))
            .worker_recovery(WorkerRecoveryConfig::default().enabled(true));
        let worker = worker.init().await.unwrap();
        let utils = worker.create_utils();
        Self(Arc::new(worker), utils, pool)
    }

    async fn push(&self, mail: &Mail) {
        self.1.add_job(mail.clone(), JobSpec::default()).await.unwrap();
    }

    async fn push_unique(&self, mail: &Mail, key: usize) {
        let spec = JobSpec { job_key: Some(key.to_string()), ..JobSpec::default() };
        self.1.add_job(mail.clone(), spec).await.unwrap();
    }

    async fn fill(&self, mails: Vec<Mail>, how: Fill) {
        let spec = |index| {
            let mut spec = JobSpec::default();
            match how {
                Fill::Ready => {}
                Fill::Delayed => {
                    let due = std::time::SystemTime::now() + Duration::from_secs(86_400);
                    spec.run_at = Some(due.into());
                }
                Fill::Keyed(keys) => spec.queue_name = Some(format!("{}", index % keys)),
            }
            spec
        };
        let specs: Vec<_> = (0..mails.len()).map(spec).collect();
        self.1.add_jobs(&Vec::from_iter(mails.into_iter().zip(&specs))).await.unwrap();
    }

    async fn analyze(&self) {
        sqlx::raw_sql("ANALYZE").execute(&self.2).await.unwrap();
    }

    async fn serve(&self) {
        let worker = Arc::clone(&self.0);
        tokio::spawn(async move { worker.run().await.unwrap() });
    }
}
