//! What the pool keeps of a task's key.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::num::NonZero;

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::sys::fork::PerProcess;

/// A task's [key](crate::TaskBuilder::key), as a 128-bit hash with a seed that each process draws
/// anew. A [`Snapshot`](crate::Snapshot) names keys by it.
///
/// ```
/// use pool_factory::KeyId;
///
/// assert_eq!(KeyId::of("a"), KeyId::of(String::from("a")));
/// assert_eq!(KeyId::of(7_u32), KeyId::of(7_u64));
/// assert_ne!(KeyId::of(7), KeyId::of("7"));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyId(NonZero<u64>, u64);

impl KeyId {
    /// The id of this key.
    pub fn of(key: impl Hash) -> Self {
        // Not a `LazyLock`, which a forked child could inherit half-run.
        static SEED: PerProcess<(u64, u64)> = PerProcess::new();
        let draw = || (RandomState::new().hash_one(0), RandomState::new().hash_one(1));
        let &(first, second) = SEED.get_or_inherit(|parent| parent.copied().unwrap_or_else(draw));
        let mut hasher = KeyHasher(SipHasher13::new_with_keys(first, second));
        key.hash(&mut hasher);
        let (high, low) = hasher.0.finish128().as_u64();
        Self(NonZero::new(high).unwrap_or(NonZero::<u64>::MIN), low)
    }
}

/// It is a hash already, so a table can use one half as it is.
impl Hash for KeyId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.1);
    }
}

impl fmt::Debug for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyId({:016x}{:016x})", self.0, self.1)
    }
}

/// The first 32 bits, which are enough for a person to tell keys apart.
impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0.get() >> 32)
    }
}

/// Hashes an integer by its value, whatever its type.
struct KeyHasher(SipHasher13);

macro_rules! widen {
    ($($method:ident: $type:ty),*) => {
        $(#[inline]
        fn $method(&mut self, number: $type) {
            self.write_i128(number as i128);
        })*
    };
}

impl Hasher for KeyHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    #[inline]
    fn write_i128(&mut self, number: i128) {
        self.0.write_u64(number as u64);
        self.0.write_u64((number >> 64) as u64);
    }

    widen!(write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64, write_u128: u128);
    widen!(write_i8: i8, write_i16: i16, write_i32: i32, write_i64: i64);
    widen!(write_usize: usize, write_isize: isize);

    fn finish(&self) -> u64 {
        self.0.finish()
    }
}
