//! A row of tasks in one block of memory, with each closure's own bytes inline.
//!
//! What a tiny task costs is mostly an allocation, and bringing its bytes to another core. Here it
//! has no allocation, and takes two words more than its captures. An entry is one of:
//!
//! ```text
//! &Tag::Closure(functions)   site   the work, rounded up to words
//! &Tag::Task                 a `TaskRef`
//! &Tag::Arrival              a `Time`, and then one of the two above, which arrived at that time
//! ```
//!
//! All the `unsafe` here rests on one invariant: `words[start..]` is a whole number of such entries,
//! each owning its value, and `len` counts those that are tasks. A Rust value may be moved by copying its bytes, so entries are copied
//! freely, and are read without regard to alignment. Whoever copies an entry out removes it in the
//! same step, with no code in between that could unwind.

#![allow(unsafe_code)]

use std::mem::{self, MaybeUninit};
use std::ptr;

use crate::clock::Time;
use crate::contain::contain;
use crate::job::{Origin, Task, TaskRef, Work, run_once};
use crate::ledger::{Ending, Site};

/// `MaybeUninit` may hold padding, and keeps what a pointer points to.
type Word = MaybeUninit<usize>;

/// The size up to which a chunk grows.
const CHUNK_WORDS: usize = 1024;

/// Larger work must be boxed first, since copying it under a lock would hold up others.
const INLINE_WORDS: usize = 32;

const fn words_of<T>() -> usize {
    size_of::<T>().div_ceil(size_of::<Word>())
}

/// Whether work of this type may be pushed as it is.
pub(crate) const fn fits_inline<W>() -> bool {
    words_of::<W>() <= INLINE_WORDS
}

const ARRIVAL_WORDS: usize = 1 + words_of::<Time>();
const TASK_WORDS: usize = 1 + words_of::<TaskRef>();
const LARGEST_ENTRY: usize = ARRIVAL_WORDS + 2 + INLINE_WORDS;

enum Tag {
    Closure(Functions),
    Task,
    Arrival,
}

/// What can be done with work whose type is forgotten. Each function takes the value that it is
/// pointed to.
struct Functions {
    words: usize,
    run: unsafe fn(*const Word, Origin<'_>) -> Ending,
    drop: unsafe fn(*const Word),
}

/// The kind of an entry that holds a `W`.
fn tag_of<W: Work>() -> &'static Tag {
    const {
        &Tag::Closure(Functions {
            words: words_of::<W>(),
            // SAFETY: these two are called only on the bytes of an entry of this kind, once.
            run: |at, origin| run_once(unsafe { read::<W>(at) }, origin),
            // SAFETY: as above.
            drop: |at| drop(unsafe { read::<W>(at) }),
        })
    }
}

/// # Safety
///
/// A `T` lies at `at`. Unless it is `Copy`, the caller takes it over.
#[inline]
unsafe fn read<T>(at: *const Word) -> T {
    // SAFETY: the caller's promise.
    unsafe { at.cast::<T>().read_unaligned() }
}

/// What an entry holds, as far as it can be told without taking it.
pub(crate) enum Peek<'a> {
    Closure(Site),
    Task(&'a TaskRef),
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Chunk {
    // What a worker writes for each task comes first, next to its lock.
    start: usize,
    len: usize,
    words: Vec<Word>,
}

impl Chunk {
    pub(crate) fn with_full_capacity() -> Self {
        Self { start: 0, len: 0, words: Vec::with_capacity(CHUNK_WORDS) }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Whether one more entry might not fit.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.words.len() > CHUNK_WORDS - LARGEST_ENTRY
    }

    /// Whether this chunk is worth keeping for reuse.
    pub(crate) fn has_full_capacity(&self) -> bool {
        self.words.capacity() >= CHUNK_WORDS
    }

    /// Appends work that ends with its first run.
    #[inline(always)]
    pub(crate) fn push_closure<W: Work + 'static>(&mut self, work: W, site: Site) {
        assert!(fits_inline::<W>(), "large work is boxed before the pool is locked");
        self.push_entry(tag_of::<W>(), Some(site), work);
        self.len += 1;
    }

    #[inline]
    pub(crate) fn push_task(&mut self, task: TaskRef) {
        self.push_entry(&Tag::Task, None, task);
        self.len += 1;
    }

    /// Says when the task that is pushed next has arrived.
    pub(crate) fn push_arrival(&mut self, time: Time) {
        self.push_entry(&Tag::Arrival, None, time);
    }

    #[inline(always)]
    fn push_entry<T>(&mut self, kind: &'static Tag, site: Option<Site>, value: T) {
        let header = 1 + usize::from(site.is_some());
        let (end, size) = (self.words.len(), header + words_of::<T>());
        if self.words.capacity() - end < size {
            self.grow(size);
        }
        // SAFETY: there is capacity for `size` more words, which is what is written. A `Word` needs
        // no initialising, so the padding after the value may stay as it is.
        unsafe {
            let at = self.words.as_mut_ptr().add(end);
            at.cast::<&Tag>().write(kind);
            if let Some(site) = site {
                at.add(1).cast::<Site>().write(site);
            }
            at.add(header).cast::<T>().write_unaligned(value);
            self.words.set_len(end + size);
        }
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        let capacity = (self.words.len() + more).next_power_of_two().max(64);
        self.words.reserve_exact(capacity - self.words.len());
    }

    /// Moves the first task into `job`, which must be empty. False if there is none.
    #[inline(always)]
    pub(crate) fn pop_into(&mut self, job: &mut Job) -> bool {
        if self.len == 0 {
            return false;
        }
        loop {
            let entry = &self.words[self.start..];
            // SAFETY: an entry begins at `start`, and its kind says what follows. `start` moves past
            // each value that is taken. Inline work has at most the `INLINE_WORDS` of `job.work`.
            unsafe {
                match read::<&'static Tag>(entry.as_ptr()) {
                    Tag::Closure(functions) => {
                        let (site, work) = (entry.as_ptr().add(1), entry.as_ptr().add(2));
                        match functions.words {
                            // A call of `memcpy` would take longer than the rest of this function.
                            1 => job.work[0] = *work,
                            words => ptr::copy_nonoverlapping(work, job.work.as_mut_ptr(), words),
                        }
                        job.closure = Some((functions, read(site)));
                        self.start += 2 + functions.words;
                        break;
                    }
                    Tag::Task => {
                        let task = read(entry.as_ptr().add(1));
                        self.start += TASK_WORDS;
                        job.task = Some(task);
                        break;
                    }
                    Tag::Arrival => {
                        job.arrived = Some(read(entry.as_ptr().add(1)));
                        self.start += ARRIVAL_WORDS;
                    }
                }
            }
        }
        self.len -= 1;
        if self.len == 0 {
            self.start = 0;
            self.words.clear();
        }
        true
    }

    /// Each task, after the range of words that it and its arrival take.
    fn entries(&self) -> impl Iterator<Item = (usize, usize, Peek<'_>)> {
        let mut next = self.start;
        (0..self.len).map(move |_| {
            let first = next;
            loop {
                let at = self.words[next..].as_ptr();
                // SAFETY: an entry begins at `next`, and its kind says what follows. A `TaskRef` is
                // aligned like a word, and is only borrowed, for as long as `self` is.
                let (size, peek) = unsafe {
                    match read::<&Tag>(at) {
                        Tag::Closure(it) => (2 + it.words, Some(Peek::Closure(read(at.add(1))))),
                        Tag::Task => (TASK_WORDS, Some(Peek::Task(&*at.add(1).cast()))),
                        Tag::Arrival => (ARRIVAL_WORDS, None),
                    }
                };
                next += size;
                if let Some(peek) = peek {
                    return (first, next, peek);
                }
            }
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Peek<'_>> {
        self.entries().map(|(.., peek)| peek)
    }

    /// Takes `task` out, if it is here.
    pub(crate) fn remove(&mut self, task: &Task) -> Option<TaskRef> {
        let is_it = |peek: &Peek<'_>| matches!(peek, Peek::Task(other) if task.is(other));
        let (first, end, _) = self.entries().find(|(.., peek)| is_it(peek))?;
        // SAFETY: the entry ends with its `TaskRef`, and is cut out in the next step.
        let task = unsafe { read(self.words[end - words_of::<TaskRef>()..].as_ptr()) };
        self.words.drain(first..end);
        self.len -= 1;
        // A few tasks that stay must not keep the memory of all that have left.
        if 4 * (self.words.len() - self.start) < self.words.capacity() {
            self.words.drain(..mem::take(&mut self.start));
            self.words.shrink_to(2 * self.words.len());
        }
        Some(task)
    }

    /// Moves all of `other` to the end of this chunk, if it fits.
    pub(crate) fn try_append(&mut self, other: &mut Self) -> bool {
        let moved = &other.words[other.start..];
        if self.words.len() + moved.len() > CHUNK_WORDS {
            return false;
        }
        if self.words.capacity() - self.words.len() < moved.len() {
            self.grow(moved.len());
        }
        self.words.extend_from_slice(moved);
        self.len += mem::take(&mut other.len);
        other.start = 0;
        other.words.clear();
        true
    }
}

impl Iterator for Chunk {
    type Item = Job;

    fn next(&mut self) -> Option<Job> {
        let mut job = Job::default();
        self.pop_into(&mut job).then_some(job)
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.for_each(drop);
    }
}

/// One task that has left the queue: a closure, a [`Task`], or nothing once that has been taken. It
/// is large, so a worker keeps one and has it filled again and again.
pub(crate) struct Job {
    /// If this is `Some`, `work` begins with the value that the functions take.
    closure: Option<(&'static Functions, Site)>,
    task: Option<TaskRef>,
    arrived: Option<Time>,
    work: [Word; INLINE_WORDS],
}

impl Default for Job {
    fn default() -> Self {
        Self { closure: None, task: None, arrived: None, work: [Word::uninit(); INLINE_WORDS] }
    }
}

impl Job {
    /// The call site, if this is a closure.
    #[inline]
    pub(crate) fn closure_site(&self) -> Option<Site> {
        self.closure.map(|(_, site)| site)
    }

    #[inline]
    pub(crate) fn task(&self) -> Option<&TaskRef> {
        self.task.as_ref()
    }

    #[inline]
    pub(crate) fn take_task(&mut self) -> Option<TaskRef> {
        self.task.take()
    }

    /// When it joined the queue, if it is one of the sample that is timed.
    #[inline]
    pub(crate) fn take_arrival(&mut self) -> Option<Time> {
        self.arrived.take_if(|_| true)
    }

    /// Runs the closure, if this is one.
    #[inline(always)]
    pub(crate) fn run_closure(&mut self, pool: &str) -> Option<Ending> {
        let (functions, site) = self.closure.take()?;
        // SAFETY: `work` held the value, and `closure` no longer says so.
        Some(unsafe { (functions.run)(self.work.as_ptr(), Origin { pool, site }) })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some((functions, _)) = self.closure.take() {
            // SAFETY: as in `run_closure`.
            let release = || unsafe { (functions.drop)(self.work.as_ptr()) };
            contain("the destructor of a task that did not run", release);
        }
    }
}
