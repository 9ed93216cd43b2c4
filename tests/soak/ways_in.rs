//! Every way to hand a task to a pool, for `storm`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use futures_lite::future::block_on;
use pool_factory::{JoinError, MapError, Pool, Priority, TaskHandle, task};

use crate::storm::{Seen, Storm, Watched, Work, bump, micros};

/// Adds any options to a builder of either kind, and ends with any verb. True if the task was accepted.
macro_rules! finish {
    ($sender:expr, $task:expr) => {{
        let (mut task, rng) = ($task, &mut *$sender.rng);
        let has_key = rng.bool();
        if has_key {
            task = task.key(rng.u8(..3));
        }
        if rng.u8(..4) == 0 {
            task = task.delay(micros(rng, 1_000));
        }
        if rng.u8(..4) == 0 {
            task = task.expire_after(micros(rng, 1_000));
        }
        let priority = rng.choice([Priority::High, Priority::Normal, Priority::Low]);
        let task = task.priority(priority.unwrap());
        let answer = match rng.u8(..if $sender.depth == 0 { 6 } else { 4 }) {
            0 => task.execute().map(|()| None).ok(),
            1 => task.try_execute().map(|()| None).ok(),
            2 => task.submit().map(Some).ok(),
            3 => task.try_submit().map(Some).ok(),
            4 => block_on(task.execute_async()).map(|()| None).ok(),
            _ => block_on(task.submit_async()).map(Some).ok(),
        };
        $sender.follow(answer, has_key)
    }};
}

/// One hand-over.
struct Sender<'a> {
    storm: &'a Arc<Storm>,
    rng: &'a mut Rng,
    target: usize,
    /// How many tasks lie between a producer and the caller. Only a producer awaits: a circle through a
    /// future would not be broken.
    depth: u8,
}

pub fn send(storm: &Arc<Storm>, rng: &mut Rng, depth: u8) {
    let target = rng.usize(..storm.targets.len());
    let mut sender = Sender { storm, rng, target, depth };
    match sender.rng.u8(..24) {
        0..5 => sender.closure(),
        5..10 => sender.built_closure(),
        10..15 => sender.with_data(),
        15 => sender.either_or(),
        16 => sender.batch(),
        17 => sender.map(),
        18 => sender.group(),
        19 => sender.scope(),
        20 => sender.track(),
        #[cfg(feature = "rayon")]
        21 => sender.install(),
        22 if storm.has_repeats => sender.repeat(),
        _ => sender.joined(),
    }
}

impl<'a> Sender<'a> {
    fn pool(&self) -> &'a Pool {
        &self.storm.targets[self.target].pool
    }

    fn seen(&self) -> &'a Seen {
        &self.storm.targets[self.target].seen
    }

    fn work(&mut self) -> Work {
        Work::new(self.storm, self.target, self.depth, self.rng)
    }

    fn task(&mut self) -> impl FnOnce() + Send + use<> {
        let mut work = self.work();
        move || work.run()
    }

    fn count(&self, is_accepted: bool) {
        bump(if is_accepted { &self.seen().accepted } else { &self.seen().refused });
    }

    /// For a way in that does not tell its caller of each acceptance, refusal and withdrawal.
    fn lose_count(&self) {
        self.seen().is_incomplete.store(true, SeqCst);
    }

    fn closure(&mut self) {
        let (pool, mut work) = (self.pool(), self.work());
        let runs = work.runs();
        let watch = |handle| self.storm.watch(Watched::new(handle, self.target, runs));
        let task = move || {
            work.run();
            drop(work);
        };
        let is_accepted = match self.rng.u8(..7) {
            0 => pool.execute(task).is_ok(),
            1 => pool.try_execute(task).is_ok(),
            2 if self.depth == 0 => block_on(pool.execute_async(task)).is_ok(),
            3 => pool.execute_fallible(move || (task(), Ok::<_, String>(())).1).is_ok(),
            4 => pool.submit(task).map(watch).is_ok(),
            5 => pool.try_submit(task).map(watch).is_ok(),
            _ => pool.schedule(micros(self.rng, 1_500), task).map(watch).is_ok(),
        };
        self.count(is_accepted);
    }

    fn joined(&mut self) {
        let answer = self.pool().submit(self.task());
        self.count(answer.is_ok());
        if let Ok(handle) = answer {
            self.wait_for(handle);
        }
    }

    fn wait_for<T>(&mut self, handle: TaskHandle<T>) {
        let result =
            if self.depth == 0 && self.rng.bool() { block_on(handle) } else { handle.join() };
        match result.err() {
            // It was behind a key that the caller, or a task that waits for the caller, holds.
            Some(JoinError::Cancelled) => bump(&self.seen().withdrawn),
            Some(JoinError::Deadlock) => assert!(self.storm.has_deadlocks),
            _ => {}
        }
    }

    /// Takes the answer to a task that was built, which has a handle for some verbs.
    fn follow<T>(&mut self, answer: Option<Option<TaskHandle<T>>>, has_key: bool) -> bool {
        let is_accepted = answer.is_some();
        self.count(is_accepted);
        match answer.flatten() {
            Some(handle) if self.rng.u8(..4) == 0 => {
                // A task that is told to stop is withdrawn later, if it would be retried.
                self.lose_count();
                handle.cancel();
            }
            Some(handle) if self.storm.has_deadlocks || !has_key => self.wait_for(handle),
            _ => {}
        }
        is_accepted
    }

    fn built_closure(&mut self) {
        let task = self.pool().task(self.task());
        finish!(self, task);
    }

    fn with_data(&mut self) {
        let (retries, failures, has_rescue) =
            (self.rng.u32(..3), self.rng.u32(..3), self.rng.bool());
        let attempt = move |work: &mut Work| {
            let fails = task::attempt() <= failures;
            if fails && task::attempt() <= retries {
                work.act();
            } else {
                work.run();
            }
            if !fails && has_rescue {
                work.answer();
            }
            if fails { Err("as planned") } else { Ok(()) }
        };
        let delays: Vec<_> = (0..retries).map(|_| micros(self.rng, 500)).collect();
        let task = self.pool().task_with(self.work(), attempt).retry(delays);
        if !has_rescue {
            finish!(self, task);
            return;
        }
        bump(&self.seen().unanswered);
        if !finish!(self, task.rescue(|work, _| work.answer())) {
            self.seen().unanswered.fetch_sub(1, SeqCst);
        }
    }

    fn either_or(&mut self) {
        bump(&self.seen().unanswered);
        let run = |mut work: Work| (work.answer(), work.run()).1;
        let answer = self.pool().execute_or(self.work(), run, |work| work.answer());
        self.count(answer.is_ok());
    }

    fn batch(&mut self) {
        let answer = self.pool().execute_batch([self.task(), self.task(), self.task()]);
        let accepted = answer.unwrap_or_else(|refused| (self.count(false), refused.accepted()).1);
        (0..accepted).for_each(|_| self.count(true));
    }

    fn map(&mut self) {
        self.lose_count();
        let results = self.pool().map([self.task(), self.task(), self.task()], |task| task());
        for result in results.take(self.rng.usize(1..4)) {
            let is_deadlock = matches!(result, Err(MapError::Join(JoinError::Deadlock)));
            assert!(!is_deadlock || self.storm.has_deadlocks);
        }
    }

    fn group(&mut self) {
        let mut group = self.pool().group();
        for _ in 0..2 {
            let answer = group.submit(self.task());
            self.count(answer.is_ok());
        }
        let members = group.len();
        if self.rng.u8(..4) == 0 {
            (0..group.cancel()).for_each(|_| bump(&self.seen().withdrawn));
        }
        assert_eq!(if self.rng.bool() { group.count() } else { group.join().len() }, members);
    }

    /// A scope outwaits even a deadlock, so its tasks start no waits that could be one.
    fn scoped_work(&mut self) -> Work {
        self.work().without_waits_if(self.storm.has_deadlocks)
    }

    fn scope(&mut self) {
        let mut works = [self.scoped_work(), self.scoped_work()];
        let result = self.pool().scope(|scope| {
            works.iter_mut().for_each(|work| self.count(scope.execute(|| work.run()).is_ok()));
        });
        assert!(result.is_err() || works.iter().all(|work| work.runs().load(SeqCst) == 1));
    }

    fn track(&mut self) {
        let task = self.task();
        let answer = self.pool().track(async { task() });
        self.count(answer.is_ok());
        if let Ok(future) = answer
            && let Ok(Err(_cancelled)) = catch_unwind(AssertUnwindSafe(|| block_on(future)))
        {
            bump(&self.seen().returned);
        }
    }

    #[cfg(feature = "rayon")]
    fn install(&mut self) {
        let mut work = self.scoped_work();
        // Either half may be the one that another thread steals.
        let is_first = self.rng.bool();
        let task = || match is_first {
            true => rayon::join(|| work.run(), || ()).0,
            false => rayon::join(|| (), || work.run()).1,
        };
        match catch_unwind(AssertUnwindSafe(|| self.pool().install(task))) {
            // It may have been accepted, and then dropped.
            Ok(Err(_)) => self.lose_count(),
            _ => self.count(true),
        }
    }

    fn repeat(&mut self) {
        self.lose_count();
        let mut work = self.work().without_waits_if(true);
        let (first, period) =
            (micros(self.rng, 500), micros(self.rng, 1_000) + crate::support::ms(2));
        let answer = match self.rng.bool() {
            true => self.pool().schedule_at_fixed_rate(first, period, move || work.run()),
            false => self.pool().schedule_with_fixed_delay(first, period, move || work.run()),
        };
        if let Some(repeat) = answer.ok().filter(|_| self.rng.bool()) {
            repeat.cancel();
        }
    }
}
