//! Lets a new version out in waves, and takes it back when one fails.
//!
//! An undo leaves the workload's spec as it is, and runs the version before. So a tool that applies the
//! manifest again and again does not start the failed rollout anew.

mod members;
mod verdict;
mod witness;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skerry_objects::Status;
use skerry_objects::annotations::{APPROVED, ROLLOUT};
use skerry_objects::selector::LabelSelector;
use skerry_objects::waves::{
    self, AWAITS_APPROVAL, CONDITION, FAILED, INCOMPLETE, Reach, Wave, Waves,
};

pub(super) use self::members::{Mark, Unit};
pub(super) use self::verdict::Member;
use self::verdict::{Cause, Clocks, Verdict};
use self::witness::Pending;
use crate::events::{self, Event};
use crate::json::{Json, drop_condition, set_condition};
use crate::state::State;
use crate::store::Key;
use crate::view::View;

const FORMAT: u32 = 1;

/// The clocks of each rollout that is under way.
#[derive(Default)]
pub(crate) struct Soaks(BTreeMap<Key, Clocks>);

impl Soaks {
    pub(crate) fn sweep(&mut self, view: &View) {
        self.0.retain(|key, _| view.objects.contains_key(key));
    }
}

/// Kept in an annotation of the workload.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Record {
    version: u32,
    target: String,
    /// The last version that passed all its waves.
    stable: String,
    /// From zero.
    wave: usize,
    /// Of the last wave to have begun.
    reach: String,
    /// Of a Deployment: the replicas that the waves so far reach.
    size: u64,
    phase: Phase,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    /// The wave is next, and may need approval.
    Due,
    Running,
    Failed(String),
    Done,
}

#[derive(Debug, Default, Clone, Copy)]
struct Census {
    updated: usize,
    staged: usize,
    offline: usize,
    failed: usize,
    all: usize,
}

/// One pass over a workload's rollout. One without waves reaches everything at once.
pub(super) struct Rollout<'a> {
    workload: &'a Value,
    /// What it counts, such as devices.
    noun: &'static str,
    course: Option<(Waves, Record)>,
    cause: Option<Cause>,
    census: Census,
    pending: Pending,
    events: Vec<Event<'static>>,
}

impl<'a> Rollout<'a> {
    /// `versions` has every version that is kept, with how much of the fleet runs it.
    pub(super) fn open(
        workload: &'a Value,
        noun: &'static str,
        target: impl FnOnce() -> String,
        versions: impl FnOnce() -> Vec<(String, usize)>,
    ) -> Self {
        let course = Waves::of(workload).map(|waves| {
            let target = target();
            let stored =
                workload.annotation(ROLLOUT).and_then(|text| serde_json::from_str(text).ok());
            let mut record = match stored.filter(|it: &Record| it.version == FORMAT) {
                Some(record) if record.target == target || workload["spec"]["paused"].is_true() => {
                    record
                }
                earlier => start(&target, earlier, &versions()),
            };
            // The list may have been edited meanwhile, and another wave may now need approval here.
            record.wave = record.wave.min(waves.waves.len().saturating_sub(1));
            let reach = waves.waves.get(record.wave).map(|wave| wave.reach.to_string());
            if record.phase == Phase::Running && reach.as_ref() != Some(&record.reach) {
                record.phase = Phase::Due;
            }
            (waves, record)
        });
        Self {
            workload,
            noun,
            course,
            cause: None,
            census: Census::default(),
            pending: Pending::default(),
            events: Vec::new(),
        }
    }

    /// The version that the fleet keeps until the waves are through.
    pub(super) fn stable(&self) -> Option<&str> {
        self.course
            .as_ref()
            .filter(|(_, it)| it.phase != Phase::Done)
            .map(|(_, it)| it.stable.as_str())
    }

    pub(super) fn has_waves(&self) -> bool {
        self.course.is_some()
    }

    pub(super) fn failure(&self) -> Option<&str> {
        match &self.course.as_ref()?.1.phase {
            Phase::Failed(why) => Some(why),
            _ => None,
        }
    }

    /// It stands still, and for a good reason.
    pub(super) fn is_at_ease(&self) -> bool {
        let is_due = self.course.as_ref().is_some_and(|(_, it)| it.phase == Phase::Due);
        is_due || self.census.staged > 0 || self.cause.is_some_and(|cause| cause != Cause::Updating)
    }

    /// `None` when nothing holds the version back.
    fn begun(&self) -> Option<&[Wave]> {
        let (waves, record) = self.course.as_ref().filter(|(_, it)| it.phase != Phase::Done)?;
        waves.waves.get(..record.wave + usize::from(record.phase != Phase::Due))
    }

    /// The nodes of the latest wave that has begun, if it names them.
    pub(super) fn nodes(&self) -> Option<&LabelSelector> {
        match &self.begun()?.last().filter(|_| self.failure().is_none())?.reach {
            Reach::Labelled(selector) => Some(selector),
            _ => None,
        }
    }

    /// How many of a Deployment's replicas may have the version, unless all may.
    pub(super) fn limit(&self) -> Option<u64> {
        let is_open = self.begun()?.last().is_some_and(|wave| wave.reach == Reach::Rest);
        self.course.as_ref().filter(|_| !is_open || self.failure().is_some()).map(|(_, it)| it.size)
    }

    /// Begins the wave that is due, unless it waits for approval. `size` is told that of the one before.
    pub(super) fn begin(&mut self, size: impl FnOnce(&Reach, u64) -> u64) {
        let Some((waves, record)) = self.course.as_mut().filter(|(_, it)| it.phase == Phase::Due)
        else {
            return;
        };
        let Some(wave) = waves.waves.get(record.wave) else { return };
        let word = format!("{}-{}", record.target, record.wave + 1);
        let is_approved = !wave.needs_approval || self.workload.annotation(APPROVED) == Some(&word);
        if is_approved && !self.workload["spec"]["paused"].is_true() {
            (record.size, record.phase) = (size(&wave.reach, record.size), Phase::Running);
            record.reach = wave.reach.to_string();
            self.events
                .push(Event::normal("WaveStarted", format!("Started {}", title(waves, record))));
        }
    }

    /// For devices or sites. Returns whether each is to have the new version.
    pub(super) fn cover(
        &mut self,
        units: &[Unit],
        soaks: (&mut Soaks, &Key),
        state: &State,
    ) -> Vec<bool> {
        self.begin(|_, _| 0);
        let chosen = self
            .begun()
            .map_or_else(|| vec![true; units.len()], |begun| members::choose(begun, units));
        let reach = self.nodes().cloned().map_or(Reach::Rest, Reach::Labelled);
        let member = |(unit, _): (&Unit, _)| Member {
            name: unit.name.to_owned(),
            mark: unit.mark.unwrap_or(if unit.is_online { Mark::Coming } else { Mark::Offline }),
            nodes: unit.nodes.iter().copied().cloned().collect(),
            is_of_wave: unit.is_named_by(&reach),
        };
        let members = Vec::from_iter(units.iter().zip(&chosen).filter(|it| *it.1).map(member));
        self.judge(&members, units.len(), soaks, state);
        self.census.offline +=
            units.iter().zip(&chosen).filter(|(it, is_in)| !it.is_online && !**is_in).count();
        if self.failure().is_some() { vec![false; units.len()] } else { chosen }
    }

    pub(super) fn judge(
        &mut self,
        members: &[Member],
        all: usize,
        (soaks, key): (&mut Soaks, &Key),
        state: &State,
    ) {
        let count = |test: fn(&Mark) -> bool| members.iter().filter(|it| test(&it.mark)).count();
        self.census = Census {
            updated: count(|it| matches!(it, Mark::Ready { .. })),
            staged: count(|it| *it == Mark::Staged),
            offline: count(|it| *it == Mark::Offline),
            failed: count(|it| matches!(it, Mark::Failed(_))),
            all,
        };
        let is_judged = |it: &Record| {
            matches!(it.phase, Phase::Running) || (it.phase == Phase::Due && it.wave > 0)
        };
        let is_paused = self.workload["spec"]["paused"].is_true();
        let Some((waves, record)) =
            self.course.as_mut().filter(|(_, it)| is_judged(it) && !is_paused)
        else {
            return drop(soaks.0.remove(key));
        };
        let is_last = record.wave + 1 == waves.waves.len() && record.phase == Phase::Running;
        let verdict;
        let (clocks, pulses) =
            (soaks.0.entry(key.clone()).or_default(), |node: &_| state.view.pulses.of(node));
        (verdict, self.pending) =
            clocks.judge((waves, is_last), members, &pulses, state.now.uptime);
        match verdict {
            Verdict::Fail(why) => {
                record.wave -= usize::from(record.phase == Phase::Due);
                let why =
                    format!("{} failed, and the rollout is undone: {why}", title(waves, record));
                self.events.push(Event::warning(FAILED, format!("The {why}")));
                record.phase = Phase::Failed(why);
            }
            _ if record.phase == Phase::Due => {}
            // With nothing to run, there is nothing to protect.
            _ if self.workload["spec"]["replicas"] == 0 => record.phase = Phase::Done,
            Verdict::Wait(cause) => self.cause = Some(cause),
            Verdict::Pass if is_last => {
                self.events
                    .push(Event::normal("WavesPassed", "The new version has passed all its waves"));
                record.phase = Phase::Done;
            }
            Verdict::Pass => (record.wave, record.phase) = (record.wave + 1, Phase::Due),
        }
    }

    /// A change wakes the workload again.
    pub(super) fn save(&mut self, state: &mut State, key: &Key) -> Result<(), Status> {
        let Pending { ask, times } = std::mem::take(&mut self.pending);
        ask.into_iter().for_each(|node| state.view.pulses.ask(node, key, &mut state.queue));
        let wake = times.into_iter().min().zip(crate::wake::reconciler(key));
        wake.into_iter().for_each(|(at, work)| state.queue.wake_at(at, work));
        let record =
            self.course.as_ref().and_then(|(_, record)| serde_json::to_string(record).ok());
        if self.workload.annotation(ROLLOUT) != record.as_deref() {
            state.edit(key, |workload| {
                workload.annotate(ROLLOUT, record);
                workload.annotate(APPROVED, None);
            })?;
        }
        std::mem::take(&mut self.events)
            .into_iter()
            .try_for_each(|event| events::record(state, key, event))
    }

    /// Writes its condition into the workload's next status.
    pub(super) fn show(&self, status: &mut Value, now: &str) {
        let (Census { updated, staged, offline, failed, all }, noun) = (self.census, self.noun);
        let census = format!(
            "{updated} updated, {staged} staged, {offline} offline and {failed} failed of {all} {noun}"
        );
        let course = self.course.as_ref().filter(|(_, record)| record.phase != Phase::Done);
        let Some((waves, record)) = course else {
            drop_condition(status, CONDITION);
            return match staged + failed > 0 && updated < all {
                true => set_condition(status, INCOMPLETE, "True", "StagedOrFailed", &census, now),
                false => drop_condition(status, INCOMPLETE),
            };
        };
        drop_condition(status, INCOMPLETE);
        let (reason, doing) = match (&record.phase, self.cause) {
            (Phase::Failed(why), _) => {
                return set_condition(status, CONDITION, "False", FAILED, why, now);
            }
            _ if self.workload["spec"]["paused"].is_true() => ("Paused", "is paused".into()),
            (Phase::Due, _) => {
                let word = waves::approval(self.workload).unwrap_or_default();
                (
                    AWAITS_APPROVAL,
                    format!("waits for `skerry rollout approve`, or {APPROVED}={word}"),
                )
            }
            (_, Some(Cause::Soaking)) => {
                ("Soaking", format!("soaks for {} s", waves.soak.as_secs()))
            }
            (_, Some(Cause::Staged)) => {
                ("Staged", "waits for a window to open or a hold to end".into())
            }
            (_, Some(Cause::Offline)) => ("Offline", format!("waits for {noun} that are offline")),
            (_, Some(Cause::NoMembers)) => ("NoMembers", format!("has no {noun} that could pass")),
            (_, Some(Cause::Updating) | None) => ("Updating", "is going out".into()),
        };
        set_condition(
            status,
            CONDITION,
            "True",
            reason,
            &format!("{} {doing}; {census}", title(waves, record)),
            now,
        );
    }
}

fn title(waves: &Waves, record: &Record) -> String {
    let reach = waves.waves.get(record.wave).map(|wave| wave.reach.to_string()).unwrap_or_default();
    format!("wave {} of {} ({reach})", record.wave + 1, waves.waves.len())
}

/// A first version has no waves, and nor has the way back to the stable one.
fn start(target: &str, earlier: Option<Record>, versions: &[(String, usize)]) -> Record {
    let earlier = earlier.map(|it| if it.phase == Phase::Done { it.target } else { it.stable });
    let others = versions.iter().filter(|(version, count)| version != target && *count > 0);
    let commonest = others.max_by_key(|(_, count)| *count).map(|(version, _)| version.clone());
    let is_kept =
        |stable: &String| commonest.is_some() && versions.iter().any(|(it, _)| it == stable);
    let stable = earlier.filter(is_kept).or(commonest).unwrap_or_else(|| target.to_owned());
    let phase = if stable == target { Phase::Done } else { Phase::Due };
    Record {
        version: FORMAT,
        target: target.to_owned(),
        stable,
        wave: 0,
        reach: String::new(),
        size: 0,
        phase,
    }
}
