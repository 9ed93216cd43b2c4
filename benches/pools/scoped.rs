//! Tasks that borrow. Each adds one to its own element of a vector that the caller owns.

use crate::options::width;
use crate::peers::{Ours, Peer, Rayon, on};
use crate::race::{Races, contender};
use crate::throughput::repeat;

pub fn run(races: &mut Races) {
    for tasks in [8, 1_000, 100_000] {
        // Which of rayon's two forms is faster depends on the number of tasks, so both take part.
        let field = vec![
            contender(Ours::NAME, move || ours(tasks)),
            contender("rayon scope", move || rayon_scope(tasks)),
            contender("rayon in_place_scope", move || rayon_in_place(tasks)),
            contender("scoped_threadpool", move || scoped_threadpool(tasks)),
        ];
        races.run(&format!("a scope of {tasks} tasks"), "ns a task", field);
    }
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

fn ours(tasks: usize) -> f64 {
    on(Ours::start(width()), |ours| {
        time(tasks, &mut |counts| {
            let ended = ours.pool.scope(|scope| {
                for count in counts {
                    scope.execute(move || *count += 1).unwrap();
                }
            });
            ended.unwrap();
        })
    })
}

fn spawn_all<'a>(scope: &rayon::Scope<'a>, counts: &'a mut [u64]) {
    for count in counts {
        scope.spawn(move |_| *count += 1);
    }
}

fn rayon_scope(tasks: usize) -> f64 {
    on(Rayon::start(width()), |rayon| {
        time(tasks, &mut |counts| rayon.pool.scope(|scope| spawn_all(scope, counts)))
    })
}

fn rayon_in_place(tasks: usize) -> f64 {
    on(Rayon::start(width()), |rayon| {
        time(tasks, &mut |counts| rayon.pool.in_place_scope(|scope| spawn_all(scope, counts)))
    })
}

fn scoped_threadpool(tasks: usize) -> f64 {
    let mut pool = scoped_threadpool::Pool::new(width() as u32);
    // An empty scope waits for all of the threads, so their start is not timed.
    pool.scoped(|_| ());
    time(tasks, &mut |counts| {
        pool.scoped(|scope| {
            for count in counts {
                scope.execute(move || *count += 1);
            }
        });
    })
}
