//! The lock of the queue and of offered records. In tests, it lets a scheduler switch threads.

#[cfg(not(test))]
pub(crate) use parking_lot::Mutex;
#[cfg(test)]
pub(crate) use switching::{IS_SCHEDULED, Mutex};

#[cfg(test)]
mod switching {
    use std::cell::Cell;
    use std::ops::{Deref, DerefMut};

    thread_local! {
        /// Whether shuttle runs its threads on this one.
        pub static IS_SCHEDULED: Cell<bool> = const { Cell::new(false) };
    }

    #[derive(Default)]
    pub struct Mutex<T>(parking_lot::Mutex<T>);

    /// Its fields are dropped in order, so the switch follows the unlocking.
    pub struct Guard<'a, T> {
        guard: parking_lot::MutexGuard<'a, T>,
        _switch: Switch,
    }

    struct Switch;

    impl Drop for Switch {
        fn drop(&mut self) {
            if IS_SCHEDULED.get() && !std::thread::panicking() {
                shuttle::thread::yield_now();
            }
        }
    }

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(value.into())
        }

        pub fn lock(&self) -> Guard<'_, T> {
            drop(Switch);
            while IS_SCHEDULED.get() && self.0.is_locked() {
                drop(Switch);
            }
            Guard { guard: self.0.lock(), _switch: Switch }
        }
    }

    impl<T> Deref for Guard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.guard
        }
    }

    impl<T> DerefMut for Guard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            &mut self.guard
        }
    }
}
