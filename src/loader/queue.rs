//! Which piece of work comes next. Each step is drawn, then each of its groups is prefetched and filled.
//!
//! This is the bookkeeping only: the engine holds it under one lock and does the work outside.

use std::collections::VecDeque;
use std::sync::Arc;

use super::prefetch::Prefetched;
use crate::batch::{Batch, Pending};
use crate::{Error, Result};

/// How many bytes reading runs ahead of filling, and at most how many steps.
const AHEAD_BYTES: usize = 56 << 20;
const AHEAD_STEPS: usize = 64;
/// Drawing may itself read from the disk, so that always runs this many steps ahead.
const DRAWN_STEPS: usize = 16;
/// Small batches are filled this many bytes and steps ahead, so that threads seldom have to be woken.
const READY_BYTES: usize = 4 << 20;
const READY_STEPS: usize = 16;
/// After this many groups in a row that touched no disk, prefetching stops: on cached data it only costs.
const WARM_GROUPS: usize = 48;

pub(super) enum Task {
    /// With whether a step of one group is to be filled at once, which spares it a second turn.
    Draw(usize, bool),
    Prefetch(usize, usize, Arc<Pending>),
    Fill(usize, usize, Arc<Pending>, Option<Prefetched>),
}

pub(super) enum Outcome {
    /// With whether it has been filled too.
    Drawn(usize, Result<(Pending, bool)>),
    Prefetched(usize, usize, Result<Prefetched>),
    Filled(usize, Result<()>),
}

enum Group {
    Untouched,
    Reading,
    Read(Prefetched),
    Taken,
}

#[derive(Default)]
struct Step {
    pending: Option<Arc<Pending>>,
    groups: Vec<Group>,
    unfilled: usize,
    error: Option<Error>,
}

/// A step and one of its groups.
type Cursor = (usize, usize);

pub(super) struct Queue {
    /// The steps from the next to be delivered up to the last that is being drawn.
    steps: VecDeque<Step>,
    first: usize,
    end: usize,
    next_read: Cursor,
    next_fill: Cursor,
    threads: usize,
    /// The size and the groups of the last step drawn, which stand for those to come.
    typical: (usize, usize),
    /// How many more groups without disk activity it takes to stop prefetching.
    pub cold: usize,
    /// Whether prefetching has to go on regardless, because part of the data bypasses the map.
    always_cold: bool,
}

impl Queue {
    /// The value of [`Queue::cold`] for data of which nothing is known.
    pub const UNKNOWN: usize = WARM_GROUPS;

    pub fn new(steps: usize, threads: usize, cold: usize, always_cold: bool) -> Self {
        let (next_read, next_fill, typical) = ((0, 0), (0, 0), (AHEAD_BYTES, 1));
        Self {
            steps: VecDeque::new(),
            first: 0,
            end: steps,
            next_read,
            next_fill,
            threads,
            typical,
            cold,
            always_cold,
        }
    }

    pub fn is_cold(&self) -> bool {
        self.always_cold || self.cold > 0
    }

    /// How many steps may hold buffers at once.
    fn depth(&self) -> usize {
        let (len, groups) = self.typical;
        (1 + (2 * self.threads).div_ceil(groups))
            .min(2 + self.threads)
            .max((READY_BYTES / len.max(1)).min(READY_STEPS))
    }

    /// Whether so few steps are under way that idle threads should be woken.
    pub fn is_low(&self) -> bool {
        self.next_fill.0 - self.first <= self.depth() / 2
    }

    fn step(&mut self, number: usize) -> Option<&mut Step> {
        self.steps.get_mut(number.checked_sub(self.first)?)
    }

    /// The group at a cursor, if its step has been drawn.
    fn group(&self, (number, group): Cursor) -> Option<&Group> {
        self.steps.get(number - self.first)?.groups.get(group)
    }

    /// Puts a drawn group into another state. Returns its old one, its batch, and the cursor after it.
    fn advance(&mut self, (number, group): Cursor, state: Group) -> Option<(Group, Arc<Pending>, Cursor)> {
        let step = self.step(number)?;
        let next = if group + 1 == step.groups.len() { (number + 1, 0) } else { (number, group + 1) };
        Some((std::mem::replace(&mut step.groups[group], state), step.pending.clone()?, next))
    }

    fn can_draw(&self, before: usize) -> bool {
        self.first + self.steps.len() < self.end.min(before)
    }

    fn draw(&mut self) -> Task {
        self.steps.push_back(Step::default());
        Task::Draw(self.first + self.steps.len() - 1, !self.is_cold())
    }

    fn can_prefetch(&self) -> bool {
        let (cursor, (len, groups)) = (self.next_read, self.typical);
        let ahead = ((cursor.0 - self.next_fill.0) * groups + cursor.1).saturating_sub(self.next_fill.1);
        let near = ahead <= self.threads
            || (ahead * (len / groups) < AHEAD_BYTES && cursor.0 - self.first < AHEAD_STEPS);
        near && self.group(cursor).is_some()
    }

    fn can_fill(&self) -> bool {
        self.next_fill.0 < self.first + self.depth()
            && match self.group(self.next_fill) {
                Some(Group::Read(_)) => true,
                Some(Group::Untouched) => !self.is_cold(),
                _ => false,
            }
    }

    /// Whether there is work for a thread that waits for the disk.
    pub fn has_read(&self) -> bool {
        self.is_cold()
            && (self.can_prefetch()
                || self.can_draw((self.next_read.0 + DRAWN_STEPS).min(self.first + AHEAD_STEPS)))
    }

    /// Whether there is work for a thread that uses a core.
    pub fn has_fill(&self) -> bool {
        self.can_fill() || (!self.is_cold() && self.can_draw(self.first + self.depth()))
    }

    pub fn take_read(&mut self) -> Option<Task> {
        if !(self.is_cold() && self.can_prefetch()) {
            return self.has_read().then(|| self.draw());
        }
        let (step, group) = self.next_read;
        let (_, pending, next) = self.advance(self.next_read, Group::Reading)?;
        self.next_read = next;
        self.skip_filled();
        Some(Task::Prefetch(step, group, pending))
    }

    pub fn take_fill(&mut self) -> Option<Task> {
        if !self.can_fill() {
            return self.has_fill().then(|| self.draw());
        }
        let (step, group) = self.next_fill;
        let (state, pending, next) = self.advance(self.next_fill, Group::Taken)?;
        self.next_fill = next;
        self.skip_filled();
        Some(Task::Fill(step, group, pending, if let Group::Read(read) = state { Some(read) } else { None }))
    }

    /// Whether filling could go on if only the disk had delivered.
    pub fn waits_for_disk(&self) -> bool {
        self.is_cold() && !self.can_fill() && self.next_fill.0 < self.end.min(self.first + self.depth())
    }

    /// Records a finished task, and whether its thread touched the disk meanwhile.
    pub fn finish(&mut self, outcome: Outcome, touched_disk: bool) {
        if touched_disk {
            self.cold = WARM_GROUPS;
        } else if matches!(outcome, Outcome::Prefetched(..)) {
            self.cold = self.cold.saturating_sub(1);
        }
        let (Outcome::Drawn(number, _) | Outcome::Prefetched(number, ..) | Outcome::Filled(number, _)) =
            outcome;
        if let Outcome::Drawn(_, Ok((pending, _))) = &outcome {
            self.typical = (pending.work, pending.groups());
        }
        let Some(step) = self.step(number) else { return };
        let result = match outcome {
            Outcome::Drawn(_, drawn) => drawn.map(|(pending, filled)| {
                step.unfilled = if filled { 0 } else { pending.groups() };
                step.groups
                    .resize_with(pending.groups(), || if filled { Group::Taken } else { Group::Untouched });
                step.pending = Some(Arc::new(pending));
            }),
            Outcome::Prefetched(_, group, read) => read.map(|read| step.groups[group] = Group::Read(read)),
            Outcome::Filled(_, filled) => filled.map(|()| step.unfilled -= 1),
        };
        step.error = step.error.take().or(result.err());
        self.skip_filled();
    }

    /// Moves the cursors past steps that were filled as they were drawn.
    fn skip_filled(&mut self) {
        let skip = |mut cursor: Cursor| {
            while matches!(self.group(cursor), Some(Group::Taken)) {
                cursor = (cursor.0 + 1, 0);
            }
            cursor
        };
        let next_fill = skip(self.next_fill);
        (self.next_fill, self.next_read) = (next_fill, skip(self.next_read.max(next_fill)));
    }

    /// Whether the next step is complete or has failed.
    pub fn can_deliver(&self) -> bool {
        self.steps
            .front()
            .is_some_and(|step| step.error.is_some() || (step.pending.is_some() && step.unfilled == 0))
    }

    /// Removes the next step if it is ready. Nothing can follow one that failed.
    pub fn deliver(&mut self, finish: impl FnOnce(&Pending) -> Batch) -> Option<Result<Batch>> {
        if !self.can_deliver() {
            return None;
        }
        if let Some(error) = self.steps[0].error.take() {
            return Some(Err(error));
        }
        self.first += 1;
        self.steps.pop_front()?.pending.map(|pending| Ok(finish(&pending)))
    }
}
