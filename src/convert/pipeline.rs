//! Runs jobs on many threads, and hands their output to one thread in order, in bounded memory.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

/// How many bytes of output may wait for their turn. The oldest job has as much again for itself,
/// or the others could starve it.
const BUDGET: usize = 32 << 20;

/// What a job has put out and the consumer has not yet taken.
struct Slot<T> {
    items: Vec<T>,
    bytes: usize,
    done: bool,
}

struct State<T> {
    /// A slot for each job that has started and is not wholly consumed, oldest first.
    slots: VecDeque<Slot<T>>,
    /// The number of the oldest of those jobs.
    oldest: usize,
    /// The bytes in all slots and in the consumer's hands.
    bytes: usize,
    workers: usize,
    stopped: bool,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    /// Wakes the consumer.
    filled: Condvar,
    /// Wakes the workers.
    drained: Condvar,
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stop(&self) {
        self.lock().stopped = true;
        self.drained.notify_all();
        self.filled.notify_one();
    }
}

/// Where a job puts its output.
pub(crate) struct Outlet<'a, T> {
    shared: &'a Shared<T>,
    job: usize,
    items: Vec<T>,
    bytes: usize,
}

impl<T> Outlet<'_, T> {
    /// Adds an item that holds about `bytes` bytes on the heap.
    pub fn push(&mut self, item: T, bytes: usize) {
        self.items.push(item);
        self.bytes += bytes + size_of::<T>();
    }

    /// Whether the consumer is waiting for this job, so that all others soon will be.
    pub fn is_oldest(&self) -> bool {
        self.shared.lock().oldest == self.job
    }

    /// Hands over the items so far, and waits for room. Returns false if the job should give up.
    pub fn flush(&mut self) -> bool {
        self.hand_over(false)
    }

    fn hand_over(&mut self, done: bool) -> bool {
        let mut state = self.shared.lock();
        let place = self.job - state.oldest;
        state.bytes += self.bytes;
        let slot = &mut state.slots[place];
        slot.items.append(&mut self.items);
        slot.bytes += std::mem::take(&mut self.bytes);
        slot.done = done;
        if place == 0 {
            self.shared.filled.notify_one();
        }
        let is_full = |state: &mut State<T>| {
            let held = if !done && state.oldest == self.job { state.slots[0].bytes } else { state.bytes };
            held > BUDGET && !state.stopped
        };
        !self.shared.drained.wait_while(state, is_full).unwrap_or_else(PoisonError::into_inner).stopped
    }
}

/// Calls a function when dropped, which a panic also does.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Does each job with `work` on one of `threads` threads, and gives `consume` all that they put out,
/// in the order of the jobs. The first error from `consume` stops everything.
pub(crate) fn run<J, T: Send, E>(
    threads: usize,
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(J, &mut Outlet<T>) + Sync,
    mut consume: impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    let state = State { slots: VecDeque::new(), oldest: 0, bytes: 0, workers: threads, stopped: false };
    let shared = &Shared { state: Mutex::new(state), filled: Condvar::new(), drained: Condvar::new() };
    let jobs = Mutex::new(jobs.enumerate().fuse());
    let next_job = || {
        let mut jobs = jobs.lock().ok()?;
        let job = jobs.next()?;
        shared.lock().slots.push_back(Slot { items: Vec::new(), bytes: 0, done: false });
        Some(job)
    };
    let worker = || {
        let _leave = Finally(|| {
            if thread::panicking() {
                shared.stop();
            }
            shared.lock().workers -= 1;
            shared.filled.notify_one();
        });
        while let Some((job, task)) = next_job() {
            let mut outlet = Outlet { shared, job, items: Vec::new(), bytes: 0 };
            work(task, &mut outlet);
            if !outlet.hand_over(true) {
                break;
            }
        }
    };
    thread::scope(|scope| {
        let _stop = Finally(|| shared.stop());
        for _ in 0..threads {
            scope.spawn(worker);
        }
        while let Some((items, bytes)) = take_oldest(shared) {
            items.into_iter().try_for_each(&mut consume)?;
            shared.lock().bytes -= bytes;
            shared.drained.notify_all();
        }
        Ok(())
    })
}

/// Waits for the oldest job's next output and its size. Returns `None` after the last job's last.
fn take_oldest<T>(shared: &Shared<T>) -> Option<(Vec<T>, usize)> {
    let is_idle = |state: &mut State<T>| {
        let ready = state.slots.front().is_some_and(|slot| slot.done || !slot.items.is_empty());
        !ready && state.workers > 0 && !state.stopped
    };
    let mut state = shared.filled.wait_while(shared.lock(), is_idle).unwrap_or_else(PoisonError::into_inner);
    if state.stopped {
        return None;
    }
    let slot = state.slots.front_mut()?;
    let taken = (std::mem::take(&mut slot.items), std::mem::take(&mut slot.bytes));
    if slot.done {
        state.slots.pop_front();
        state.oldest += 1;
    }
    Some(taken)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn output_keeps_its_order_and_its_budget_at_any_thread_count() {
        let items_of = |job: usize| (0..job * 7 % 40).map(move |item| (job, item));
        for threads in [1, 2, 9] {
            let (waiting, mut seen) = (AtomicUsize::new(0), Vec::new());
            let work = |job, outlet: &mut Outlet<_>| {
                for item in items_of(job) {
                    waiting.fetch_add(1, SeqCst);
                    outlet.push(item, BUDGET / 4);
                    outlet.flush();
                }
            };
            let consume = |item| {
                seen.push(item);
                if waiting.fetch_sub(1, SeqCst) <= 3 * (4 + threads) { Ok(()) } else { Err("over budget") }
            };
            run(threads, 0..300, work, consume).unwrap();
            assert_eq!(seen, Vec::from_iter((0..300).flat_map(items_of)));
        }
    }

    #[test]
    fn an_error_stops_endless_jobs() {
        let endless = |job: usize, outlet: &mut Outlet<_>| {
            while outlet.flush() {
                outlet.push(job, BUDGET);
            }
        };
        assert_eq!(run(3, 0.., endless, Err), Err(0));
    }

    #[test]
    #[should_panic]
    fn a_panic_in_a_job_reaches_the_caller() {
        let _ = run(2, 0.., |job: usize, _: &mut Outlet<()>| assert!(job != 5), Ok::<(), ()>);
    }
}
