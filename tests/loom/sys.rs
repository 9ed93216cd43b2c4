//! What `src/sys/` is for a process that never forks, and lives for one order of a model.

pub(crate) mod fork {
    use std::sync::OnceLock;

    #[derive(Clone, Copy)]
    pub(crate) struct ForkGeneration;

    impl ForkGeneration {
        pub(crate) fn current() -> Self {
            Self
        }

        pub(crate) fn is_current(self) -> bool {
            true
        }
    }

    /// No two of the engine's statics have the same type.
    pub(crate) struct PerProcess<T>(OnceLock<T>);

    impl<T: 'static> PerProcess<T> {
        pub(crate) const fn new() -> Self {
            Self(OnceLock::new())
        }

        pub(crate) fn get(&self) -> &'static T
        where
            T: Default,
        {
            crate::machine::only()
        }

        /// Only for values that hold nothing of loom's, and so may last from one order to the next.
        pub(crate) fn get_or_inherit(&'static self, make: impl Fn(Option<&T>) -> T) -> &'static T {
            self.0.get_or_init(|| make(None))
        }
    }
}

pub(crate) mod threads {
    pub(crate) fn adopt_process_scheduling() {}

    pub(crate) fn process_cores() -> usize {
        2
    }

    pub(crate) fn end_forked_child(_status: i32) -> ! {
        unreachable!("no model forks");
    }
}
