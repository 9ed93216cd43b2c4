//! Tasks that borrow. Each adds one to its own element of a vector that the caller owns.

use crate::options::width;
use crate::peers::{Ours, Peer, Rayon, on};
use crate::race::{Races, contender};
use crate::tasks::Work;
use crate::throughput::repeat;

pub fn run(races: &mut Races) {
    for tasks in [8, 1_000, 100_000] {
        row(races, &format!("a scope of {tasks} tasks"), tasks, |count: &mut u64| *count += 1);
    }
    let work = Work::nanos(1_000);
    row(races, "a scope of 200 tasks of 1 us", 200, move |count: &mut u64| {
        work.run();
        *count += 1;
    });
}

/// What a task does with its element.
trait Step: Fn(&mut u64) + Copy + Send + Sync + 'static {}

impl<F: Fn(&mut u64) + Copy + Send + Sync + 'static> Step for F {}

fn row(races: &mut Races, name: &str, tasks: usize, step: impl Step) {
    // Which of rayon's two forms is faster depends on the number of tasks, so both take part.
    let field = vec![
        contender(Ours::NAME, move || ours(tasks, step)),
        contender("rayon scope", move || rayon_scope(tasks, step)),
        contender("rayon in_place_scope", move || rayon_in_place(tasks, step)),
        contender("scoped_threadpool", move || scoped_threadpool(tasks, step)),
    ];
    races.run(name, "ns a task", field);
}

/// Repeats `scope`, and checks that every task has run each time.
fn time(tasks: usize, scope: &mut dyn FnMut(&mut [u64])) -> f64 {
    let (mut counts, mut scopes) = (vec![0; tasks], 0);
    let cost = repeat(tasks, &mut || {
        scope(&mut counts);
        scopes += 1;
    });
    assert!(counts.iter().all(|&count| count == scopes));
    cost
}

fn ours(tasks: usize, step: impl Step) -> f64 {
    on(Ours::start(width()), |ours| {
        time(tasks, &mut |counts| {
            let ended = ours.pool.scope(|scope| {
                for count in counts {
                    scope.execute(move || step(count)).unwrap();
                }
            });
            ended.unwrap();
        })
    })
}

fn spawn_all<'a>(scope: &rayon::Scope<'a>, counts: &'a mut [u64], step: impl Step) {
    for count in counts {
        scope.spawn(move |_| step(count));
    }
}

fn rayon_scope(tasks: usize, step: impl Step) -> f64 {
    on(Rayon::start(width()), |rayon| {
        time(tasks, &mut |counts| rayon.pool.scope(|scope| spawn_all(scope, counts, step)))
    })
}

fn rayon_in_place(tasks: usize, step: impl Step) -> f64 {
    on(Rayon::start(width()), |rayon| {
        time(tasks, &mut |counts| rayon.pool.in_place_scope(|scope| spawn_all(scope, counts, step)))
    })
}

fn scoped_threadpool(tasks: usize, step: impl Step) -> f64 {
    let mut pool = scoped_threadpool::Pool::new(width() as u32);
    // An empty scope waits for all of the threads, so their start is not timed.
    pool.scoped(|_| ());
    time(tasks, &mut |counts| {
        pool.scoped(|scope| {
            for count in counts {
                scope.execute(move || step(count));
            }
        });
    })
}
