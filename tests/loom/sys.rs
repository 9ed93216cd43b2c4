//! What `src/sys/` is for a process that never forks, and lives for one order of a model.

pub(crate) mod fork {
    use std::marker::PhantomData;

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
    pub(crate) struct PerProcess<T>(PhantomData<T>);

    impl<T: Default + 'static> PerProcess<T> {
        pub(crate) const fn new() -> Self {
            Self(PhantomData)
        }

        pub(crate) fn get(&self) -> &'static T {
            crate::machine::only()
        }
    }
}

pub(crate) mod threads {
    pub(crate) fn adopt_process_scheduling() {}

    pub(crate) fn cpu_time() -> std::time::Duration {
        std::time::Duration::ZERO
    }

    pub(crate) fn process_cores() -> usize {
        2
    }

    pub(crate) fn end_forked_child(_status: i32) -> ! {
        unreachable!("no model forks");
    }
}
