//! The queue as plain data, with no pool around it.

use std::collections::VecDeque;
use std::hint::black_box;
use std::panic::{Location, resume_unwind};
use std::sync::{Arc, Mutex};

use super::*;
use crate::job::{Cell, Once, Options};
use crate::ledger::Ending;

fn at(nanos: u64) -> Time {
    Time::from_nanos(nanos)
}

/// The numbers of the closures that have run.
type Runs = Arc<Mutex<Vec<u64>>>;

#[track_caller]
fn push(chunk: &mut Chunk, closure: impl FnOnce() + Send + 'static) {
    chunk.push_closure(Once(closure), Location::caller());
}

fn run(mut job: Job) {
    assert_eq!(job.run_closure("test"), Some(Ending::Succeeded));
}

fn new_task(priority: Priority, key: Option<u8>) -> TaskRef {
    // A lifetime makes room for an expiry. It has no effect until a test sets that.
    let expire_after = Some(Duration::MAX);
    let options = Options { priority, key: key.map(KeyId::of), expire_after, ..Options::default() };
    Arc::new(Task::new(Cell::new(Once(|| ()), false), Location::caller(), &options, false))
}

fn register(queue: &mut Queue, priority: Priority, key: Option<u8>) -> TaskRef {
    let task = new_task(priority, key);
    queue.register(&task);
    task
}

fn add(queue: &mut Queue, priority: Priority, key: Option<u8>) -> TaskRef {
    let task = register(queue, priority, key);
    queue.push(task.clone(), None);
    task
}

fn pop(queue: &mut Queue) -> Option<TaskRef> {
    let mut job = Job::default();
    queue.pop_into(&mut job);
    job.take_task()
}

/// Which of `all` these tasks are, counted from 1.
fn numbers(all: &[TaskRef], tasks: impl IntoIterator<Item = TaskRef>) -> Vec<u64> {
    let index = |task: TaskRef| all.iter().position(|it| task.is(it)).unwrap();
    tasks.into_iter().map(|task| index(task) as u64 + 1).collect()
}

fn pop_all(all: &[TaskRef], queue: &mut Queue) -> Vec<u64> {
    numbers(all, std::iter::from_fn(|| pop(queue)))
}

#[repr(align(256))]
struct Aligned<T>(T);

/// Pushes closures of many sizes, each of which holds `runs` and checks what else it holds.
fn push_shapes(chunk: &mut Chunk, runs: &Runs) -> u64 {
    fn shape<const N: usize>(chunk: &mut Chunk, runs: &Runs) {
        let (runs, number) = (Arc::clone(runs), chunk.len() as u64);
        let bytes: [u8; N] = std::array::from_fn(|index| index as u8);
        push(chunk, move || {
            assert!(bytes.iter().enumerate().all(|(index, &byte)| byte == index as u8));
            runs.lock().unwrap().push(number);
        });
    }
    // With the other two captures, 240 bytes are the most that lie inline on a 64-bit machine.
    [shape::<0>, shape::<1>, shape::<239>, shape::<240>]
        .into_iter()
        .for_each(|shape| shape(chunk, runs));
    let (runs, number) = (Arc::clone(runs), chunk.len() as u64);
    let aligned = Aligned((runs, number));
    push(chunk, move || {
        let aligned = black_box(&aligned);
        assert_eq!(std::ptr::from_ref(aligned).addr() % 256, 0);
        aligned.0.0.lock().unwrap().push(aligned.0.1);
    });
    chunk.len() as u64
}

#[test]
fn closures_of_any_size_and_alignment_run_in_order_with_their_captures() {
    let (mut chunk, runs) = (Chunk::default(), Runs::default());
    push_shapes(&mut chunk, &runs);
    let pushed = push_shapes(&mut chunk, &runs);
    chunk.for_each(run);
    assert_eq!(Arc::strong_count(&runs), 1);
    assert!(runs.lock().unwrap().iter().copied().eq(0..pushed));
}

#[test]
fn a_closure_may_be_empty_even_if_it_is_over_aligned() {
    let (mut chunk, nothing) = (Chunk::default(), Aligned(()));
    push(&mut chunk, || ());
    push(&mut chunk, move || assert_eq!(std::ptr::from_ref(black_box(&nothing)).addr() % 256, 0));
    assert_eq!(chunk.map(run).count(), 2);
}

#[test]
fn what_does_not_run_is_dropped_once_even_after_a_destructor_that_panics() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            resume_unwind(Box::new("a destructor"));
        }
    }
    let (mut chunk, runs, bomb) = (Chunk::default(), Runs::default(), Bomb);
    let task = new_task(Priority::Normal, None);
    push_shapes(&mut chunk, &runs);
    push(&mut chunk, move || drop(bomb));
    chunk.push_arrival(at(1));
    chunk.push_task(task.clone());
    push_shapes(&mut chunk, &runs);
    drop(chunk.next());
    drop(chunk);
    assert_eq!((Arc::strong_count(&runs), Arc::strong_count(&task)), (1, 1));
    assert!(runs.lock().unwrap().is_empty());
}

#[test]
fn an_arrival_stays_with_its_task_and_leaves_with_it() {
    let mut chunk = Chunk::default();
    let tasks = [(); 3].map(|()| new_task(Priority::Normal, None));
    chunk.push_arrival(at(1));
    chunk.push_task(tasks[0].clone());
    chunk.push_task(tasks[1].clone());
    chunk.push_arrival(at(3));
    push(&mut chunk, || ());
    assert!(chunk.remove(&tasks[0]).is_some());
    assert!(chunk.remove(&tasks[0]).is_none() && chunk.remove(&tasks[2]).is_none());
    assert!(chunk.map(|mut job| job.take_arrival()).eq([None, Some(at(3))]));
}

#[test]
fn a_fifo_agrees_with_a_plain_list() {
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut fifo, runs) = (Fifo::default(), Runs::default());
        // Each entry is a position, and the task there unless that is a closure.
        let mut list: VecDeque<(u64, Option<TaskRef>)> = VecDeque::new();
        let push_any = |chunk: &mut Chunk, position, rng: &mut fastrand::Rng| {
            if rng.u8(..9) == 0 {
                chunk.push_arrival(at(position));
            }
            let (task, runs) = (new_task(Priority::Normal, None), Arc::clone(&runs));
            let task = rng.bool().then_some(task);
            match &task {
                Some(task) => chunk.push_task(task.clone()),
                None => push(chunk, move || runs.lock().unwrap().push(position)),
            }
            (position, task)
        };
        for step in 0..6_000 {
            let is_growing = step % 3_000 < 1_000;
            match rng.u8(..20) {
                0..12 if is_growing => {
                    let position = fifo.next_position();
                    list.push_back(push_any(fifo.extend(), position, &mut rng));
                }
                12 if is_growing => {
                    let (mut chunk, first) = (Chunk::default(), fifo.next_position());
                    let positions = first..first + rng.u64(..40);
                    list.extend(positions.map(|it| push_any(&mut chunk, it, &mut rng)));
                    fifo.append(&mut chunk);
                    assert_eq!(chunk.len(), 0);
                }
                13 => fifo.trim(),
                14..18 if !list.is_empty() => {
                    let index = rng.usize(..list.len());
                    if let (position, Some(task)) = list[index].clone() {
                        assert!(task.is(&fifo.remove(&task, position).unwrap()));
                        assert!(fifo.remove(&task, position).is_none());
                        list.remove(index);
                    }
                }
                _ => {
                    let mut job = Job::default();
                    assert_eq!(fifo.pop_into(&mut job), !list.is_empty());
                    match list.pop_front() {
                        Some((_, Some(task))) => assert!(task.is(job.task().unwrap())),
                        Some((position, None)) => {
                            run(job);
                            assert_eq!(runs.lock().unwrap().pop(), Some(position));
                        }
                        None => {}
                    }
                }
            }
            assert_eq!((fifo.len(), fifo.is_empty()), (list.len(), list.is_empty()), "seed {seed}");
        }
        assert_eq!(fifo.take_all().flatten().count(), list.len());
        assert_eq!(Arc::strong_count(&runs), 1);
    }
}

#[test]
fn a_higher_priority_goes_first_but_a_lower_one_waits_for_fewer_than_64() {
    use Priority::{High, Low, Normal};
    for levels in [&[High, Normal, Low][..], &[High, Normal], &[High, Low], &[Normal, Low]] {
        let mut queue = Queue::default();
        for &priority in levels.iter().rev() {
            (0..400).for_each(|_| drop(add(&mut queue, priority, None)));
        }
        let starts: Vec<_> = (0..400).map(|_| pop(&mut queue).unwrap().priority()).collect();
        assert!(starts[..60].iter().all(|&priority| priority == levels[0]));
        assert!(starts.windows(64).all(|some| levels.iter().all(|level| some.contains(level))));
    }
}

#[test]
fn the_least_urgent_task_is_the_oldest_of_the_lowest_level() {
    use Priority::{High, Low, Normal};
    let mut queue = Queue::default();
    let tasks = [(High, Some(1)), (Normal, None), (Low, Some(1)), (Low, None)]
        .map(|(priority, key)| add(&mut queue, priority, key));
    let victims = std::iter::from_fn(|| match queue.pop_least_urgent()? {
        Victim::Task(task) => Some(task),
        Victim::Closure(_) => unreachable!(),
    });
    assert_eq!(numbers(&tasks, victims), [4, 3, 2, 1]);
}

#[test]
fn a_key_goes_down_its_line_past_a_task_that_was_removed() {
    let (mut queue, key) = (Queue::default(), KeyId::of(1));
    let tasks =
        [Priority::Low, Priority::High, Priority::High].map(|it| add(&mut queue, it, Some(1)));
    assert_eq!((queue.len(), queue.ready(), queue.keys().tasks_of(key)), (3, 1, 3));
    assert_eq!(pop_all(&tasks, &mut queue), [1]);
    assert!(queue.remove(&tasks[1]).is_some() && queue.remove(&tasks[1]).is_none());

    // A retry comes back as the holder, and only the holder can pass the key on.
    queue.push(tasks[0].clone(), None);
    assert_eq!(pop_all(&tasks, &mut queue), [1]);
    let keys = queue.keys_mut();
    assert!(keys.pass_on(key, &tasks[1]).is_none());
    assert_eq!(numbers(&tasks, keys.pass_on(key, &tasks[0])), [3]);
    assert!(keys.pass_on(key, &tasks[2]).is_none() && keys.holder(key).is_none());
    (0..3).for_each(|_| keys.uncount(key));
    assert_eq!((queue.len(), queue.keys().tasks_of(key)), (0, 0));
    assert!(tasks.iter().all(|task| Arc::strong_count(task) == 1));
}

#[test]
fn timers_fall_due_by_time_and_then_in_the_order_of_acceptance() {
    let mut queue = Queue::default();
    let tasks = [30, 10, 20, 10, 10, 40].map(|due| {
        let task = register(&mut queue, Priority::Normal, None);
        queue.push_delayed(task.clone(), at(due));
        task
    });
    assert_eq!((queue.len(), queue.ready(), queue.next_time()), (6, 0, Some(at(10))));
    assert!(queue.pop_due(at(9)).is_none() && queue.remove(&tasks[3]).is_some());
    assert_eq!(numbers(&tasks, queue.take_delayed_from(at(30)).into_parts().1), [1, 6]);
    assert!(queue.remove(&tasks[0]).is_none());
    assert_eq!(numbers(&tasks, std::iter::from_fn(|| queue.pop_due(at(20)))), [2, 5, 3]);
    assert_eq!((queue.len(), queue.next_time()), (0, None));
}

#[test]
fn a_timetable_agrees_with_a_sorted_list() {
    let (mut rng, mut queue) = (fastrand::Rng::with_seed(0), Queue::default());
    let mut list: Vec<(u64, TaskRef)> = Vec::new();
    for _ in 0..20_000 {
        let time = rng.u64(..100);
        match rng.u16(..500) {
            0 => {
                let later = list.split_off(list.partition_point(|it| it.0 < time));
                let taken: Vec<_> = queue.take_delayed_from(at(time)).into_parts().1.collect();
                assert_eq!(taken.len(), later.len());
                assert!(taken.iter().zip(later).all(|(task, other)| task.is(&other.1)));
            }
            1..100 if !list.is_empty() => {
                let (_, task) = list.remove(rng.usize(..list.len()));
                assert!(queue.remove(&task).is_some() && queue.remove(&task).is_none());
            }
            100..200 if list.first().is_some_and(|first| first.0 <= time) => {
                assert!(queue.pop_due(at(time)).unwrap().is(&list.remove(0).1));
            }
            100..200 => assert!(queue.pop_due(at(time)).is_none()),
            _ => {
                let task = register(&mut queue, Priority::Normal, None);
                queue.push_delayed(task.clone(), at(time));
                list.insert(list.partition_point(|it| it.0 <= time), (time, task));
            }
        }
        assert_eq!((queue.len(), queue.next_time()), (list.len(), list.first().map(|it| at(it.0))));
    }
}

#[test]
fn a_task_expires_from_any_place_but_not_once_it_has_left() {
    let mut queue = Queue::default();
    let places =
        [(Some(1), None), (None, None), (Some(1), None), (None, Some(9)), (None, Some(99))];
    let tasks = places.map(|(key, due)| {
        let task = register(&mut queue, Priority::Normal, key);
        task.set_expiry(at(5));
        queue.watch_expiry(task.clone(), at(5));
        match due {
            Some(due) => queue.push_delayed(task.clone(), at(due)),
            None => queue.push(task.clone(), None),
        }
        task
    });
    assert!(pop(&mut queue).is_some() && queue.pop_expired(at(4)).is_none());
    assert_eq!(queue.take_delayed_from(at(99)).len(), 1);
    assert_eq!(numbers(&tasks, std::iter::from_fn(|| queue.pop_expired(at(5)))), [2, 3, 4]);
    assert_eq!((queue.len(), queue.next_time()), (0, None));
}

#[test]
fn a_batch_has_every_task_and_each_keys_in_their_order() {
    let mut queue = Queue::default();
    let tasks: Vec<_> = (0..2_000).map(|_| add(&mut queue, Priority::Low, Some(1))).collect();
    let batch = queue.take_all();
    assert_eq!((batch.len(), queue.len()), (2_000, 0));
    assert!(tasks.iter().all(|task| queue.remove(task).is_none()));
    let mut taken = batch.iter().zip(&tasks);
    assert!(taken.all(|(peek, task)| matches!(peek, Peek::Task(it) if task.is(it))));
}
