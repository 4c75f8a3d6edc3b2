//! What a GPU and its emulator both offer.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use raddle_module::gpu::{Accesses, Dispatch};

use crate::Result;

/// A CUDA stream. Work on one is done in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// The device's own.
    Own,
    /// The handle of a caller's.
    Given(usize),
}

pub trait Device: Send + Sync {
    fn multiprocessors(&self) -> i64;
    /// The memory may have been another's until the work now on `queue` is done.
    fn allocate(&self, bytes: usize, queue: Queue) -> Result<u64>;
    /// `queue` is the only one that has used it, if there is just one.
    fn free(&self, memory: Range<u64>, queue: Option<Queue>);
    fn write(&self, to: u64, bytes: &[u8], queue: Queue) -> Result<()>;
    /// Waits for the queue.
    fn read(&self, from: u64, bytes: &mut [u8], queue: Queue) -> Result<()>;
    fn copy(&self, to: u64, from: u64, bytes: usize, queue: Queue) -> Result<()>;
    fn prepare(self: Arc<Self>, dispatches: Vec<Dispatch>) -> Result<Box<dyn Batch>>;
    /// How long the device takes for what `work` puts on its own queue.
    fn timed(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration>;

    /// Notes the end of a run.
    fn mark(&self, _queue: Queue) -> Result<()> {
        Ok(())
    }

    /// Has `queue` wait for the last such end.
    fn follow(&self, _queue: Queue) -> Result<()> {
        Ok(())
    }

    fn is_emulated(&self) -> bool {
        false
    }

    /// Starts counting how warps use memory. Only the emulator can.
    fn count_accesses(&self) {}

    /// Ends that.
    fn take_accesses(&self) -> Option<Accesses> {
        None
    }
}

/// Launches that are made together, perhaps many times.
pub trait Batch: Send {
    fn launch(&mut self, queue: Queue) -> Result<()>;
}

/// An allocation on a device.
pub struct Memory {
    device: Arc<dyn Device>,
    pub address: u64,
    pub bytes: usize,
    queue: Queue,
    has_other_users: AtomicBool,
}

impl Memory {
    pub(super) fn new(device: &Arc<dyn Device>, bytes: usize, queue: Queue) -> Result<Memory> {
        let (bytes, has_other_users) = (raddle_module::padded(bytes.max(1)), false.into());
        let address = device.allocate(bytes, queue)?;
        Ok(Memory { device: device.clone(), address, bytes, queue, has_other_users })
    }

    /// Makes it ready for use on a queue.
    pub fn share_with(&self, queue: Queue) -> Result<()> {
        if queue == self.queue && !self.has_other_users.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.has_other_users.store(true, Ordering::Relaxed);
        self.device.follow(queue)
    }

    /// Frees it for good, once all that uses it is done.
    pub(super) fn release(mut self) {
        *self.has_other_users.get_mut() = true;
    }

    /// Its first bytes, once the last run has ended.
    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        assert!(bytes.len() <= self.bytes);
        self.share_with(Queue::Own)?;
        self.device.read(self.address, bytes, Queue::Own)
    }

    /// New memory of `bytes`, which starts with the first `used` of its own.
    pub(crate) fn resized(&self, bytes: usize, used: usize, queue: Queue) -> Result<Memory> {
        let new = Memory::new(&self.device, bytes, queue)?;
        self.share_with(queue)?;
        self.device.copy(new.address, self.address, used, queue)?;
        // Reading waits for the copy, which no later run then needs to.
        self.device.read(new.address, &mut [0], queue).map(|()| new)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let queue = Some(self.queue).filter(|_| !*self.has_other_users.get_mut());
        self.device.free(self.address..self.address + self.bytes as u64, queue);
    }
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
