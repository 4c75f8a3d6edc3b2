//! State that a forked process must not inherit: it has the parent's locks, but not its threads.

use std::marker::PhantomData;
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

/// How many forks led to this process.
static GENERATION: AtomicU64 = AtomicU64::new(0);

extern "C" fn count_fork() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
}

/// A value that a child process finds reset to its default. It never drops the parent's.
pub struct PerProcess<T> {
    current: AtomicPtr<(u64, T)>,
    owns: PhantomData<T>,
}

impl<T: Default + Send> PerProcess<T> {
    pub fn new(value: T) -> PerProcess<T> {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler only touches an atomic.
        HANDLER.call_once(|| unsafe {
            libc::pthread_atfork(None, None, Some(count_fork));
        });
        let boxed = Box::new((GENERATION.load(Ordering::Relaxed), value));
        PerProcess { current: AtomicPtr::new(Box::into_raw(boxed)), owns: PhantomData }
    }

    pub fn get(&self) -> &T {
        loop {
            let (found, now) =
                (self.current.load(Ordering::Acquire), GENERATION.load(Ordering::Relaxed));
            // SAFETY: a value that was ever current lives at least as long as `self`.
            let (generation, value) = unsafe { &*found };
            if *generation == now {
                return value;
            }
            let new = Box::into_raw(Box::new((now, T::default())));
            let swap =
                self.current.compare_exchange(found, new, Ordering::AcqRel, Ordering::Acquire);
            if swap.is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: it came from a box, and nothing borrows it any more.
        unsafe {
            if (*current).0 == GENERATION.load(Ordering::Relaxed) {
                drop(Box::from_raw(current));
            }
        }
    }
}
