//! The threads of one epoch. They live only while it is being iterated, and never touch Python.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::budget::Kept;
use super::order::{Order, Steps};
use super::prefetch::{Sweep, prefetch};
use super::queue::{Outcome, Queue, Task};
use super::{Shared, Stats};
use crate::batch::{Batch, Pending, Workbench};
use crate::pool::Pool;
use crate::{Error, Result, sys};

/// Threads that wait for the disk, which is fast only with many requests under way.
const READERS: usize = 32;
/// A caller that comes back for the next batch within this time fills batches itself, in the place of the last
/// thread: putting it to sleep and waking it again would cost more than it spends elsewhere.
const QUICK: Duration = Duration::from_micros(200);
/// How soon that thread takes over again if the caller stays away.
const STAND_IN: Duration = Duration::from_millis(2);

/// While the caller is quick, a thread with nothing to do looks out for this long before it sleeps.
const SPIN: Duration = Duration::from_micros(50);

struct State {
    queue: Queue,
    stop: bool,
    /// When the caller took its last batch, if it is away.
    left: Option<Instant>,
    caller_fills: bool,
    /// How many threads sleep on each condition.
    sleeping: [usize; 3],
    stats: Stats,
}

/// Who sleeps on which condition.
#[derive(Clone, Copy)]
enum Who {
    Caller,
    Filler,
    Reader,
}

/// What all threads of an epoch share.
pub(super) struct Work {
    pub shared: Arc<Shared>,
    pub order: Order,
    pub steps: Steps,
    pub kept: Kept,
    pub pool: Pool,

    pub swept: Sweep,
}

struct Team {
    work: Work,
    state: Mutex<State>,
    conditions: [Condvar; 3],
    /// Rises whenever a task ends or a batch is delivered.
    changes: AtomicUsize,
}

pub(super) struct Engine {
    team: Arc<Team>,
    threads: Vec<JoinHandle<()>>,
    fillers: usize,
    has_readers: bool,
    bench: Workbench,
    process: u32,
}

impl Work {
    fn draw(&self, step: usize) -> Result<Pending> {
        let (Shared { drawer, plan, .. }, positions) = (&*self.shared, self.steps.get(step));
        let (items, random) = (self.order.at(positions.clone())?, self.order.draws());
        let mut draws = Vec::with_capacity(items.len());
        for (position, (index, window)) in positions.zip(items) {
            draws.push(drawer.draw(index, window, || random.derive(position as u64))?);
        }

        plan.prepare(draws, &self.pool)
    }

    fn run(&self, task: Task, bench: &mut Workbench) -> Outcome {
        let plan = &self.shared.plan;
        match task {
            Task::Draw(step, may_fill) => Outcome::Drawn(
                step,
                self.guarded(|| {
                    let pending = self.draw(step)?;
                    let fills = may_fill && pending.groups() == 1;
                    if fills {
                        plan.fill(&pending, 0, None, &self.pool, bench)?;
                    }
                    Ok((pending, fills))
                }),
            ),
            Task::Prefetch(step, group, pending) => Outcome::Prefetched(
                step,
                group,
                self.guarded(|| prefetch(plan, &pending, group, self.kept, &self.swept, &self.pool)),
            ),
            Task::Fill(step, group, pending, read) => {
                let fetched = read.as_ref().and_then(|read| read.fetched.as_ref());
                Outcome::Filled(step, self.guarded(|| plan.fill(&pending, group, fetched, &self.pool, bench)))
            }
        }
    }

    /// Runs a task such that neither a truncated file nor a bug leaves the caller waiting.
    fn guarded<T>(&self, task: impl FnOnce() -> Result<T>) -> Result<T> {
        self.shared.check_files()?;
        catch_unwind(AssertUnwindSafe(task)).unwrap_or_else(|_| {
            Err(Error::Invalid("a loader thread failed; this is a bug in reelstore".into()))
        })
    }
}

impl Team {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn sleep<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        who: Who,
        limit: Duration,
    ) -> MutexGuard<'a, State> {
        if state.caller_fills && !state.queue.is_cold() && !matches!(who, Who::Reader) {
            let (seen, started) = (self.changes.load(Relaxed), Instant::now());
            drop(state);
            while self.changes.load(Relaxed) == seen && started.elapsed() < SPIN {
                std::hint::spin_loop();
            }
            state = self.lock();
            if state.stop || self.changes.load(Relaxed) != seen {
                return state;
            }
        }
        state.sleeping[who as usize] += 1;
        let (mut state, _) =
            self.conditions[who as usize].wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner);
        state.sleeping[who as usize] -= 1;
        state
    }

    /// Wakes one thread, which wakes the next if it finds work.
    fn wake(&self, state: &State, who: Who) {
        if state.sleeping[who as usize] > 0 {
            self.conditions[who as usize].notify_one();
        }
    }

    /// Does a task outside the lock, and wakes whoever its start or its end gives work to.
    fn perform<'a>(
        &'a self,
        state: MutexGuard<'a, State>,
        task: Task,
        bench: &mut Workbench,
        activity: &mut u64,
    ) -> MutexGuard<'a, State> {
        let is_read = matches!(task, Task::Prefetch(..));
        if state.queue.has_read() {
            self.wake(&state, Who::Reader);
        }
        if state.queue.has_fill() {
            self.wake(&state, Who::Filler);
        }
        drop(state);
        let (started, outcome) = (Instant::now(), self.work.run(task, bench));
        let touched_disk = std::mem::replace(activity, sys::disk_activity()) != *activity;
        let mut state = self.lock();
        match &outcome {
            Outcome::Prefetched(_, _, Ok(read)) => state.stats.direct_bytes += read.direct_bytes as u64,
            Outcome::Filled(..) | Outcome::Drawn(_, Ok((_, true))) => {
                state.stats.fill_seconds += started.elapsed().as_secs_f64()
            }
            _ => {}
        }
        state.queue.finish(outcome, touched_disk);
        self.changes.fetch_add(1, Relaxed);
        if state.queue.can_deliver() || (state.caller_fills && state.queue.has_fill()) {
            self.wake(&state, Who::Caller);
        }
        if !is_read && state.queue.has_read() {
            self.wake(&state, Who::Reader);
        }
        state
    }

    fn read(&self) {
        let (mut bench, mut activity) = (Workbench::default(), sys::disk_activity());
        let mut state = self.lock();
        while !state.stop {
            if state.queue.has_fill() {
                self.wake(&state, Who::Filler);
            }
            state = match state.queue.take_read() {
                Some(task) => self.perform(state, task, &mut bench, &mut activity),
                None => self.sleep(state, Who::Reader, Duration::MAX),
            };
        }
    }

    fn fill(&self, is_last: bool) {
        let (mut bench, mut activity) = (Workbench::default(), sys::disk_activity());
        let mut state = self.lock();
        while !state.stop {
            if is_last && state.caller_fills && state.left.is_none_or(|left| left.elapsed() < STAND_IN) {
                // This thread may have been woken in the place of another.
                if state.queue.has_fill() {
                    self.wake(&state, Who::Filler);
                }
                drop(state);
                thread::park_timeout(STAND_IN);
                state = self.lock();
                continue;
            }
            state = match state.queue.take_fill() {
                Some(task) => self.perform(state, task, &mut bench, &mut activity),
                None => self.sleep(state, Who::Filler, Duration::MAX),
            };
        }
    }
}

impl Engine {
    /// Starts `threads` fillers. `cold` is what the last epoch ended with.
    pub fn start(work: Work, threads: usize, cold: usize) -> Result<Self> {
        let queue = Queue::new(work.steps.len(), threads, cold, !work.kept.is_all());
        let state = State {
            queue,
            stop: false,
            left: None,
            caller_fills: false,
            sleeping: [0; 3],
            stats: Stats::default(),
        };
        let team = Arc::new(Team {
            work,
            state: Mutex::new(state),
            conditions: Default::default(),
            changes: 0.into(),
        });
        let (bench, process) = (Workbench::default(), sys::process_id());
        let mut engine =
            Self { team, threads: Vec::new(), fillers: threads, has_readers: false, bench, process };
        for number in 0..threads {
            engine.spawn("reelstore-fill", move |team| team.fill(number + 1 == threads))?;
        }
        Ok(engine)
    }

    fn spawn(&mut self, name: &str, run: impl FnOnce(&Team) + Send + 'static) -> Result<()> {
        let team = self.team.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || run(&team));
        self.threads
            .push(thread.map_err(|error| Error::Invalid(format!("cannot start a loader thread: {error}")))?);
        Ok(())
    }

    /// Whether the threads belong to the process that this one was forked from.
    pub fn is_inherited(&self) -> bool {
        self.process != sys::process_id()
    }

    /// The next batch, unless `limit` passes first; with the figures since the last call and the queue's coldness.
    pub fn next(&mut self, limit: Duration) -> (Option<Result<Batch>>, Stats, usize) {
        let (team, entered) = (self.team.clone(), Instant::now());
        let mut state = team.lock();
        if let Some(left) = state.left.take() {
            let quick = entered - left < QUICK;
            state.stats.away_seconds += (entered - left).as_secs_f64();
            if std::mem::replace(&mut state.caller_fills, quick) && !quick {
                self.threads[self.fillers - 1].thread().unpark();
            }
        }
        let mut activity = None;
        let batch = loop {
            if let Some(batch) = state.queue.deliver(|pending| team.work.shared.plan.finish(pending)) {
                team.changes.fetch_add(1, Relaxed);
                break Some(batch);
            }
            if state.queue.is_cold()
                && !std::mem::replace(&mut self.has_readers, true)
                && let Err(error) = (0..READERS).try_for_each(|_| self.spawn("reelstore-read", Team::read))
            {
                break Some(Err(error));
            }
            let (now, disk) = (Instant::now(), state.queue.waits_for_disk());
            let Some(rest) = limit.checked_sub(now - entered) else { break None };
            if let Some(task) = state.caller_fills.then(|| state.queue.take_fill()).flatten() {
                state = team.perform(
                    state,
                    task,
                    &mut self.bench,
                    activity.get_or_insert_with(sys::disk_activity),
                );
                continue;
            }
            team.wake(&state, if disk { Who::Reader } else { Who::Filler });
            // Waking up now and then notices that reading has become necessary, and samples what holds things up.
            state = team.sleep(state, Who::Caller, rest.min(Duration::from_millis(5)));
            state.stats.disk_wait_seconds += if disk { now.elapsed().as_secs_f64() } else { 0.0 };
        };
        if state.queue.is_low() && state.queue.has_fill() {
            team.wake(&state, Who::Filler);
        }
        let now = Instant::now();
        state.left = batch.is_some().then_some(now);
        state.stats.wait_seconds += (now - entered).as_secs_f64();
        (batch, std::mem::take(&mut state.stats), state.queue.cold)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The threads do not exist here, and one of them may hold the lock.
            return std::mem::forget((self.team.clone(), std::mem::take(&mut self.threads)));
        }
        self.team.lock().stop = true;
        self.team.conditions.iter().for_each(Condvar::notify_all);
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}
