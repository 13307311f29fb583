//! The run queue, and the loops of the threads that serve it.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};

use super::SLICE;
use super::fair::{Clock, Next, Share};
use crate::{Cpu, lock};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct GroupId(u64);

struct Group {
    share: Share,
    ready: VecDeque<Arc<Task>>,
    cpu_nanos: Arc<AtomicU64>,
}

#[derive(Default)]
struct State {
    groups: HashMap<GroupId, Group>,
    /// The groups with a ready task.
    waiting: Vec<GroupId>,
    clock: Clock,
    last_id: u64,
    idle_workers: usize,
    busy_workers: usize,
    /// Whether any task has run in this slice, or is running. If not, slices are not timed.
    active: bool,
    timing: bool,
    stopped: bool,
}

impl State {
    fn enqueue(&mut self, task: &Arc<Task>) {
        task.phase.store(QUEUED, Relaxed);
        if let Some(group) = self.groups.get_mut(&task.group) {
            if group.ready.is_empty() {
                self.waiting.push(task.group);
            }
            group.ready.push_back(task.clone());
        }
    }

    fn next(&self, now: Duration) -> Next<GroupId> {
        let share = |id: &GroupId| Some((*id, &self.groups.get(id)?.share));
        self.clock.next(self.waiting.iter().filter_map(share), now)
    }

    fn begin(&mut self, id: GroupId) -> Option<Arc<Task>> {
        let group = self.groups.get_mut(&id)?;
        let task = group.ready.pop_front();
        if group.ready.is_empty() {
            self.waiting.retain(|&other| other != id);
        }
        self.clock.begin(&mut group.share);
        task
    }
}

// A task's phases. They change only under the queue's lock.
const ASLEEP: u8 = 0;
const QUEUED: u8 = 1;
const RUNNING: u8 = 2;
const WOKEN_WHILE_RUNNING: u8 = 3;
const DONE: u8 = 4;

struct Task {
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    phase: AtomicU8,
    group: GroupId,
    queue: Arc<Queue>,
}

impl Task {
    /// Returns whether the task has finished.
    fn poll(self: &Arc<Self>) -> bool {
        let waker = Waker::from(self.clone());
        let mut future = lock(&self.future);
        future.take_if(|future| future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready());
        future.is_none()
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = lock(&self.queue.state);
        match self.phase.load(Relaxed) {
            RUNNING => self.phase.store(WOKEN_WHILE_RUNNING, Relaxed),
            ASLEEP => {
                state.enqueue(self);
                self.queue.find_worker(state, self.group);
            }
            _ => {}
        }
    }
}

pub(super) struct Queue {
    state: Mutex<State>,
    work: Condvar,
    activity: Condvar,
    preempt: Box<dyn Fn() + Send + Sync>,
    origin: Instant,
}

impl Queue {
    pub(super) fn new(preempt: Box<dyn Fn() + Send + Sync>) -> Arc<Self> {
        let (work, activity) = (Condvar::new(), Condvar::new());
        Arc::new(Self { state: Mutex::default(), work, activity, preempt, origin: Instant::now() })
    }

    pub(super) fn add_group(&self, cpu: Cpu, cpu_nanos: Arc<AtomicU64>) -> GroupId {
        let mut state = lock(&self.state);
        state.last_id += 1;
        let id = GroupId(state.last_id);
        state
            .groups
            .insert(id, Group { share: Share::new(cpu), ready: VecDeque::new(), cpu_nanos });
        id
    }

    pub(super) fn remove_group(&self, id: GroupId) {
        let mut state = lock(&self.state);
        state.waiting.retain(|&other| other != id);
        let group = state.groups.remove(&id);
        // Dropping a task can wake another, which takes the lock.
        drop(state);
        drop(group);
    }

    pub(super) fn forgive(&self, id: GroupId) {
        let mut state = lock(&self.state);
        if let Some(group) = state.groups.get_mut(&id) {
            group.share.forgive();
        }
        self.find_worker(state, id);
    }

    pub(super) fn spawn(self: &Arc<Self>, group: GroupId, future: BoxFuture<'static, ()>) {
        let future = Mutex::new(Some(future));
        Arc::new(Task { future, phase: ASLEEP.into(), group, queue: self.clone() }).wake();
    }

    pub(super) fn stop(&self) {
        lock(&self.state).stopped = true;
        self.work.notify_all();
        self.activity.notify_all();
    }

    /// Has some worker look at the queue soon, now that `id` has something in it.
    fn find_worker(&self, state: MutexGuard<'_, State>, id: GroupId) {
        let (idle, now) = (state.idle_workers > 0, self.origin.elapsed());
        let may_run = state.groups.get(&id).is_some_and(|group| !group.share.is_throttled(now));
        drop(state);
        if idle {
            self.work.notify_one();
        } else if may_run {
            (self.preempt)();
        }
    }

    /// A worker thread's life.
    pub(super) fn work(&self) {
        let mut cpu_before = thread_cpu_time();
        let mut state = lock(&self.state);
        while !state.stopped {
            let now = self.origin.elapsed();
            let task = match state.next(now) {
                Next::Run(id) => state.begin(id),
                Next::WaitUntil(then) => {
                    state = self.sleep(state, Some(then - now));
                    continue;
                }
                Next::Idle => {
                    state = self.sleep(state, None);
                    continue;
                }
            };
            let Some(task) = task else { continue };
            task.phase.store(RUNNING, Relaxed);
            state.busy_workers += 1;
            state.active = true;
            if !std::mem::replace(&mut state.timing, true) {
                self.activity.notify_one();
            }
            // What is left, throttled or not, needs another worker's attention.
            if state.idle_workers > 0 && !state.waiting.is_empty() {
                self.work.notify_one();
            }
            drop(state);

            TURN_BEGAN.set(cpu_before);
            let done = task.poll();
            let cpu_after = thread_cpu_time();
            let cpu = cpu_after.saturating_sub(std::mem::replace(&mut cpu_before, cpu_after));
            self.finish(&task, done, cpu);
            drop(task);
            state = lock(&self.state);
        }
    }

    fn finish(&self, task: &Arc<Task>, done: bool, cpu: Duration) {
        let mut state = lock(&self.state);
        state.busy_workers -= 1;
        let again = !done && task.phase.load(Relaxed) == WOKEN_WHILE_RUNNING;
        if let Some(group) = state.groups.get_mut(&task.group) {
            group.share.charge(cpu, self.origin.elapsed());
            if !again {
                group.share.slept();
            }
            group.cpu_nanos.fetch_add(cpu.as_nanos() as u64, Relaxed);
        }
        if again {
            state.enqueue(task);
        } else {
            task.phase.store(if done { DONE } else { ASLEEP }, Relaxed);
        }
    }

    fn sleep<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
        at_most: Option<Duration>,
    ) -> MutexGuard<'a, State> {
        state.idle_workers += 1;
        state = match at_most {
            None => self.work.wait(state).unwrap_or_else(PoisonError::into_inner),
            Some(time) => {
                self.work.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0
            }
        };
        state.idle_workers -= 1;
        state
    }

    /// The life of the thread that ends slices. It sleeps for good once a slice passes unused.
    pub(super) fn end_slices(&self) {
        loop {
            let mut state = lock(&self.state);
            state.timing = std::mem::take(&mut state.active) || state.busy_workers > 0;
            let waited = self.activity.wait_while(state, |state| !state.timing && !state.stopped);
            if waited.unwrap_or_else(PoisonError::into_inner).stopped {
                return;
            }
            std::thread::sleep(SLICE);
            (self.preempt)();
        }
    }
}

thread_local! {
    /// In this thread's CPU time.
    static TURN_BEGAN: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// How long the calling task has computed since it last yielded.
// Inlined, it might use the address of another thread's variable: a guest's stack moves between them.
#[inline(never)]
pub(crate) fn turn_so_far() -> Duration {
    thread_cpu_time().saturating_sub(TURN_BEGAN.get())
}

/// Unlike the wall clock, this does not charge a guest for time that the kernel gave to others.
fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
