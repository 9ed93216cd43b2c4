//! A table whose entries get rising numbers, and mostly leave in about the order in which they came.

use std::collections::{BTreeMap, VecDeque};

/// The recent entries are in a ring, where finding one is a subtraction. One that stays long moves to
/// a map, so that it does not keep the room of all that came after it.
pub(super) struct Numbered<T> {
    /// The last has the number before `next`. The first is not `None`.
    recent: VecDeque<Option<T>>,
    recent_len: usize,
    older: BTreeMap<u64, T>,
    next: u64,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { recent: VecDeque::new(), recent_len: 0, older: BTreeMap::new(), next: 0 }
    }
}

impl<T> Numbered<T> {
    #[inline]
    pub(super) fn next_number(&self) -> u64 {
        self.next
    }

    #[inline]
    pub(super) fn push(&mut self, entry: T) {
        self.recent.push_back(Some(entry));
        self.recent_len += 1;
        self.next += 1;
    }

    #[inline]
    fn first_recent(&self) -> u64 {
        self.next - self.recent.len() as u64
    }

    pub(super) fn is_empty(&self) -> bool {
        self.recent_len == 0 && self.older.is_empty()
    }

    pub(super) fn get(&self, number: u64) -> Option<&T> {
        match number.checked_sub(self.first_recent()) {
            Some(index) => self.recent.get(index as usize)?.as_ref(),
            None => self.older.get(&number),
        }
    }

    #[inline]
    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        match number.checked_sub(self.first_recent()) {
            Some(index) => self.recent.get_mut(index as usize)?.as_mut(),
            None => self.older.get_mut(&number),
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, number: u64) {
        let Some(index) = number.checked_sub(self.first_recent()) else {
            return drop(self.older.remove(&number));
        };
        if let Some(entry @ Some(_)) = self.recent.get_mut(index as usize) {
            *entry = None;
            self.recent_len -= 1;
            match self.recent.len() {
                1 => self.recent.clear(),
                _ => self.tidy(),
            }
        }
    }

    /// Each entry is looked at here once, so the cost for each removal is constant on average.
    fn tidy(&mut self) {
        while self.recent.front().is_some_and(Option::is_none)
            || self.recent.len() > 4 * self.recent_len + 64
        {
            let number = self.first_recent();
            if let Some(Some(entry)) = self.recent.pop_front() {
                self.recent_len -= 1;
                self.older.insert(number, entry);
            }
        }
        if self.recent.capacity() > 4 * self.recent.len().max(32) {
            self.recent.shrink_to(2 * self.recent.len());
        }
    }

    /// The entries from `first` on, in order.
    pub(super) fn iter_from(&mut self, first: u64) -> impl Iterator<Item = (u64, &mut T)> {
        let start = first.clamp(self.first_recent(), self.next);
        let index = (start - self.first_recent()) as usize;
        let recent = (start..).zip(self.recent.range_mut(index..));
        let older = self.older.range_mut(first..).map(|(&number, entry)| (number, entry));
        older.chain(recent.filter_map(|(number, entry)| Some((number, entry.as_mut()?))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_map_and_keeps_no_room_for_what_has_left() {
        let (mut table, mut map) = (Numbered::default(), BTreeMap::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let next = table.next_number();
            if rng.bool() {
                table.push(next);
                map.insert(next, next);
            } else {
                let number = rng.u64(next.saturating_sub(8)..=next).min(rng.u64(..=20 * next));
                assert_eq!(table.get_mut(number), map.get_mut(&number));
                table.remove(number);
                map.remove(&number);
                assert_eq!(table.get(number), None);
            }
        }
        assert!(table.iter_from(700).eq(map.range_mut(700..).map(|(&number, it)| (number, it))));
        map.keys().skip(1).for_each(|&number| table.remove(number));
        assert_eq!(table.iter_from(0).count(), 1);
        assert!(table.recent.capacity() <= 512);
    }
}
