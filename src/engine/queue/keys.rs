//! Order for each key. One task *holds* a key, from when it is ready to run until it has ended and
//! its rescue has returned. The others wait in the key's *line*.
//!
//! A line may also have tasks that a drain has dropped. They wait for the turn of their rescue.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::mem;

use crate::job::{KeyId, Place, Task, TaskRef};

/// A line of this length is always found by `longest_lines`.
const LONG_LINE: usize = 32;

/// How many lines a search looks at, since it runs under the pool's lock.
const SEARCH: usize = 256;

/// Uses a `KeyId` as the hash that it is.
#[derive(Default)]
pub(crate) struct Unhashed(u64);

impl Hasher for Unhashed {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a `KeyId` writes one number");
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

type ByKey<T> = HashMap<KeyId, T, BuildHasherDefault<Unhashed>>;

/// Tasks after their positions, which grow along the line.
type Line = VecDeque<(u64, TaskRef)>;

/// The lines that a drain has taken away.
#[derive(Default)]
pub(crate) struct Lines(ByKey<Line>);

impl Lines {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &TaskRef> {
        self.0.values().flatten().map(|(_, task)| task)
    }

    pub(crate) fn into_tasks(self) -> impl Iterator<Item = TaskRef> {
        self.0.into_values().flatten().map(|(_, task)| task)
    }
}

#[derive(Default)]
struct Usage {
    holder: Option<TaskRef>,
    /// All the key's tasks: the holder, the line, and those that are not due yet.
    tasks: usize,
}

#[derive(Default)]
pub(crate) struct Keys {
    used: ByKey<Usage>,
    /// None of these is empty.
    lines: ByKey<Line>,
    long_lines: HashSet<KeyId, BuildHasherDefault<Unhashed>>,
    /// The tasks in lines that have not ended.
    waiting: usize,
    next_position: u64,
    most_tasks_ever: usize,
}

fn has_ended(task: &Task) -> bool {
    matches!(task.place(), Place::Ended(_))
}

#[inline]
fn take_from_line(
    lines: &mut ByKey<Line>,
    long_lines: &mut HashSet<KeyId, BuildHasherDefault<Unhashed>>,
    key: KeyId,
    find: impl FnOnce(&Line) -> Option<usize>,
) -> Option<TaskRef> {
    let Entry::Occupied(mut entry) = lines.entry(key) else { return None };
    let line = entry.get_mut();
    let (_, task) = match find(line)? {
        0 => line.pop_front()?,
        index => line.remove(index)?,
    };
    if line.len() == LONG_LINE - 1 {
        long_lines.remove(&key);
    }
    if line.is_empty() {
        entry.remove();
    } else if line.capacity() > 8 * line.len() {
        line.shrink_to(2 * line.len());
    }
    Some(task)
}

impl Keys {
    #[inline]
    pub(crate) fn waiting(&self) -> usize {
        self.waiting
    }

    pub(crate) fn tasks_of(&self, key: KeyId) -> usize {
        self.used.get(&key).map_or(0, |usage| usage.tasks)
    }

    pub(crate) fn holder(&self, key: KeyId) -> Option<&TaskRef> {
        self.used.get(&key)?.holder.as_ref()
    }

    /// Counts a task for its key, until `uncount`.
    pub(crate) fn count(&mut self, key: KeyId) {
        let usage = self.used.entry(key).or_default();
        usage.tasks += 1;
        self.most_tasks_ever = self.most_tasks_ever.max(usage.tasks);
    }

    /// No key has more tasks than this.
    #[inline]
    pub(crate) fn most_tasks_ever(&self) -> usize {
        self.most_tasks_ever
    }

    /// The task must neither hold the key nor be in its line.
    pub(crate) fn uncount(&mut self, key: KeyId) {
        if let Entry::Occupied(mut usage) = self.used.entry(key) {
            usage.get_mut().tasks -= 1;
            if usage.get().tasks == 0 {
                usage.remove();
            }
        }
    }

    /// Gives the task back if it now holds its key, or did before. If not, it has joined the line.
    pub(crate) fn enter(&mut self, key: KeyId, task: TaskRef) -> Option<TaskRef> {
        let holder = &mut self.used.entry(key).or_default().holder;
        // A task that waits for a retry has kept its key, and so comes back as the holder.
        if task.is(holder.get_or_insert_with(|| task.clone())) {
            return Some(task);
        }
        self.next_position += 1;
        if !has_ended(&task) {
            task.set_place(Place::BehindKey(self.next_position));
            self.waiting += 1;
        }
        // Most lines stay short, and there may be a million.
        let line = self.lines.entry(key).or_insert_with(|| Line::with_capacity(1));
        line.push_back((self.next_position, task));
        if line.len() == LONG_LINE {
            self.long_lines.insert(key);
        }
        None
    }

    /// If `task` holds its key, makes the first in line the holder, and gives that.
    pub(crate) fn pass_on(&mut self, key: KeyId, task: &Task) -> Option<TaskRef> {
        self.hand_on(key, task, 0)
    }

    /// Does `pass_on` and `uncount`.
    #[inline]
    pub(crate) fn leave(&mut self, key: KeyId, task: &Task) -> Option<TaskRef> {
        self.hand_on(key, task, 1)
    }

    /// It looks the key up once in each table, since a worker does this for each task.
    #[inline]
    fn hand_on(&mut self, key: KeyId, task: &Task, leaving: usize) -> Option<TaskRef> {
        let Entry::Occupied(mut entry) = self.used.entry(key) else { return None };
        let usage = entry.get_mut();
        usage.tasks -= leaving;
        if usage.tasks == 0 {
            entry.remove();
            return None;
        }
        if !usage.holder.as_ref().is_some_and(|holder| task.is(holder)) {
            return None;
        }
        let next = take_from_line(&mut self.lines, &mut self.long_lines, key, |_| Some(0));
        usage.holder.clone_from(&next);
        self.waiting -= usize::from(!has_ended(next.as_ref()?));
        next
    }

    /// Takes out the task at this position of the key's line, if it is still there.
    pub(crate) fn remove(&mut self, key: KeyId, position: u64) -> Option<TaskRef> {
        let find = |line: &Line| line.binary_search_by_key(&position, |it| it.0).ok();
        let task = take_from_line(&mut self.lines, &mut self.long_lines, key, find)?;
        self.waiting -= usize::from(!has_ended(&task));
        Some(task)
    }

    /// Takes out a key's whole line.
    pub(crate) fn take_line(&mut self, key: KeyId) -> Vec<TaskRef> {
        self.long_lines.remove(&key);
        let line = self.lines.remove(&key).unwrap_or_default();
        self.waiting -= line.iter().filter(|(_, task)| !has_ended(task)).count();
        line.into_iter().map(|(_, task)| task).collect()
    }

    /// Takes out every line, with no walk of them. The holders stay.
    pub(crate) fn take_lines(&mut self) -> Lines {
        self.waiting = 0;
        self.long_lines = HashSet::default();
        Lines(mem::take(&mut self.lines))
    }

    /// The first task in the line of `key`.
    pub(crate) fn first_in_line(&self, key: KeyId) -> Option<&TaskRef> {
        self.lines.get(&key)?.front().map(|(_, task)| task)
    }

    /// Of the first tasks of some lines, the oldest of the lowest priority.
    pub(crate) fn least_urgent(&self) -> Option<&TaskRef> {
        let firsts = self.lines.values().take(SEARCH).filter_map(VecDeque::front);
        firsts.min_by_key(|(position, task)| (task.priority(), *position)).map(|(_, task)| task)
    }

    /// Some keys with the length of their lines and their first tasks, the long lines among them.
    pub(crate) fn longest_lines(&self) -> impl Iterator<Item = (KeyId, usize, &TaskRef)> {
        let long = self.long_lines.iter().filter_map(|key| self.lines.get_key_value(key));
        let short = self.lines.iter().take(SEARCH).filter(|(_, line)| line.len() < LONG_LINE);
        long.chain(short).map(|(&key, line)| (key, line.len(), &line[0].1))
    }

    #[inline]
    pub(crate) fn has_grown(&self) -> bool {
        self.used.capacity() > 64
    }

    /// Gives back the memory that a burst took.
    pub(crate) fn trim(&mut self) {
        if self.used.capacity() > 8 * self.used.len() {
            self.used.shrink_to_fit();
        }
        if self.lines.capacity() > 8 * self.lines.len() {
            self.lines.shrink_to_fit();
            self.long_lines.shrink_to_fit();
        }
    }
}
