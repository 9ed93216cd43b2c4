//! What becomes of the claims of a process that has died.
//!
//! A *crash* is all the claims of one dead owner. At most one of them caused it, and usually none. So
//! a crash is not a failed attempt. Each task waits a random time instead, up to a limit that grows
//! with its crashes. That separates a task which kills its process from those that ran beside it, and
//! no task ever waits for another. A task is buried once its delays have run out and it has been in
//! more crashes than any other task of its last one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::durable::record::{Cause, Ended, Outcome, Setback};
use crate::durable::serving::settings::Delays;
use crate::durable::tables::claims::Stray;

/// Tasks that cannot be told apart are buried together after this many crashes.
const MAX_CRASHES: i64 = 20;

/// What to write for the stray claims.
#[derive(Default)]
pub(super) struct Verdicts {
    pub(super) ended: Vec<Ended>,
    /// Claims in queues that we do not serve: the queue, the id, and the most crashes among the others.
    /// Whoever serves the queue has its delays, but will no longer see the claims that we end now.
    pub(super) left: Vec<(String, i64, i64)>,
}

/// `served` gives the name and the delays of a queue that we serve. A claim of our `owner` is from a
/// commit whose answer never came.
pub(super) fn judge<'a>(
    strays: Vec<Stray>,
    owner: i64,
    served: impl Fn(&str) -> Option<(&'a Arc<str>, &'a Delays)>,
) -> Verdicts {
    // The two highest counts in each crash.
    let mut worst = HashMap::<i64, [i64; 2]>::new();
    for Stray { record, .. } in &strays {
        let [first, second] = worst.entry(record.owner).or_default();
        let crashes = record.crashes + 1;
        (*first, *second) = (crashes.max(*first), crashes.min(*first).max(*second));
    }
    let (mut verdicts, mut random) = (Verdicts::default(), Rng::new());
    for Stray { queue, record, peer_crashes, is_leaving } in strays {
        let (crashes, [first, second]) = (record.crashes + 1, worst[&record.owner]);
        let peers = peer_crashes.max(if crashes == first { second } else { first });
        let Some((queue, delays)) = served(&queue) else {
            if peers > peer_crashes {
                verdicts.left.push((queue, record.id, peers));
            }
            continue;
        };
        let outcome = if is_leaving || record.owner == owner {
            Outcome::Released
        } else {
            Outcome::Setback(Setback {
                cause: Cause::Crashed,
                error: format!("the process died while this task was claimed (crash {crashes})"),
                retry_in: retry_in(crashes, peers, delays, &mut random),
            })
        };
        verdicts.ended.push(Ended::new(queue, record, outcome));
    }
    verdicts
}

/// How long a task waits after its crash with this number. `None` buries it.
fn retry_in(crashes: i64, peers: i64, delays: &Delays, random: &mut Rng) -> Option<Duration> {
    let limit = match delays.after(crashes) {
        Some(limit) => limit,
        None if peers >= crashes && crashes < MAX_CRASHES => {
            (1..crashes).rev().find_map(|number| delays.after(number)).unwrap_or_default()
        }
        None => return None,
    };
    Some(Duration::from_millis(random.u64(0..=limit.as_millis().try_into().unwrap_or(u64::MAX))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::durable::serving::settings::Settings;

    const SECOND: Duration = Duration::from_secs(1);

    /// A process with a thread for each task. It dies at each of `kills`, and a second after a poison
    /// task has started, and is back at once. Returns which tasks were buried.
    fn simulate(seed: u64, run_times: &[Option<Duration>], kills: &[Duration]) -> Vec<usize> {
        let (delays, mut random) = (Settings::default().retry_after_crash, Rng::with_seed(seed));
        // For each task that is neither done nor buried: its number, its next start, and its crashes.
        let mut tasks: Vec<_> = (0..run_times.len()).map(|it| (it, Duration::ZERO, 0)).collect();
        let (mut kills, mut buried) = (kills.iter().copied(), Vec::new());
        loop {
            let poisons = tasks.iter().filter(|(task, ..)| run_times[*task].is_none());
            let Some(death) =
                poisons.map(|(_, start, _)| *start + SECOND).min().or_else(|| kills.next())
            else {
                return buried;
            };
            tasks.retain(|(task, start, _)| run_times[*task].is_none_or(|it| *start + it > death));
            let claimed = tasks.iter().filter(|(_, start, _)| *start <= death);
            let counts: Vec<_> = claimed.map(|(task, _, crashes)| (*task, crashes + 1)).collect();
            tasks.retain_mut(|(task, start, crashes)| {
                if *start > death {
                    return true;
                }
                *crashes += 1;
                let others = counts.iter().filter(|(other, _)| other != task);
                let peers = others.map(|(_, crashes)| *crashes).max().unwrap_or(0);
                match retry_in(*crashes, peers, &delays, &mut random) {
                    Some(delay) => *start = death + delay,
                    None => buried.push(*task),
                }
                !buried.contains(task)
            });
        }
    }

    #[test]
    fn twelve_unrelated_kills_bury_no_sound_task() {
        let kills: Vec<_> = (1..=12).map(|kill| 4 * kill * SECOND).collect();
        for seed in 0..20 {
            assert_eq!(simulate(seed, &[Some(60 * SECOND); 20], &kills), [0; 0], "seed {seed}");
        }
    }

    #[test]
    fn a_poison_task_is_buried_and_none_of_those_that_ran_beside_it() {
        for (seed, seconds) in (0..20).flat_map(|seed| [1, 60, 3600].map(|it| (seed, it))) {
            let mut run_times = [Some(seconds * SECOND); 65];
            run_times[7] = None;
            assert_eq!(simulate(seed, &run_times, &[]), [7], "seed {seed}, tasks of {seconds} s");
        }
    }

    #[test]
    fn tasks_that_always_crash_together_are_buried_at_the_twentieth_crash() {
        let (delays, mut random) = (Delays::new([Duration::ZERO]), Rng::with_seed(0));
        let fates = [2, 19, 20].map(|crashes| retry_in(crashes, crashes, &delays, &mut random));
        assert_eq!(fates, [Some(Duration::ZERO), Some(Duration::ZERO), None]);
        assert_eq!(retry_in(2, 1, &delays, &mut random), None);
    }
}
