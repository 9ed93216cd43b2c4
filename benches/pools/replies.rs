//! One task at a time, which answers its caller without a handle.

use std::hint::spin_loop;
use std::sync::mpsc;

use crate::everyone;
use crate::options::{cores, full_or_quick, width};
use crate::peers::{Peer, on};
use crate::race::{Races, ns_each};
use crate::tasks::{Tally, Work};

pub fn run(races: &mut Races) {
    races.run("a reply over the caller's channel", "ns a task", everyone!(over_a_channel(0)));
    races.run("the same reply, after 5 µs of work", "ns a task", everyone!(over_a_channel(5_000)));
    // On one core, a caller that spins only measures the kernel's time slice.
    if cores() > 1 {
        races.run("a reply to a caller that spins", "ns a task", everyone!(to_a_spinner()));
    }
}

fn over_a_channel<P: Peer>(nanos: u32) -> f64 {
    let work = Work::nanos(nanos);
    let (tasks, (sender, replies)) = (full_or_quick(2_000, 1_000), mpsc::channel());
    on(P::start(width()), |pool| {
        ns_each(tasks, || {
            for number in 0..tasks {
                let sender = sender.clone();
                pool.execute(move || {
                    work.run();
                    sender.send(number).unwrap();
                });
                assert_eq!(replies.recv(), Ok(number));
            }
        })
    })
}

fn to_a_spinner<P: Peer>() -> f64 {
    let (tasks, tally) = (full_or_quick(2_000, 1_000), Tally::fresh());
    on(P::start(width()), |pool| {
        ns_each(tasks, || {
            for sent in 1..=tasks {
                pool.execute(tally.tiny());
                while tally.sum() < sent {
                    spin_loop();
                }
            }
        })
    })
}
