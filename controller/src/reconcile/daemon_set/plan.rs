//! Which devices get a pod of a DaemonSet next, and which pods go.

use std::cmp::Reverse;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Strategy {
    /// On this many devices at a time, a new pod takes the old one's place once its images are there.
    Swap(usize),
    /// On this many devices at a time, a new pod runs beside the old one until it is available.
    Surge(usize),
    OnDelete,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    Wanted,
    /// It keeps its pod, and gets no new one.
    Tolerated,
    Unwanted,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Device {
    pub fit: Fit,
    pub connected: bool,
    /// It is held, or outside its maintenance window.
    pub defers: bool,
    /// A bundle is being made for it, which cannot wait for a turn.
    pub visited: bool,
    /// No wave has reached it, or it has failed within what they allow. So it holds up no other.
    pub excused: bool,
    /// Oldest first.
    pub pods: Vec<Daemon>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Daemon {
    /// Of the version that its device should have.
    pub current: bool,
    pub health: Health,
    /// It has no place yet, or was given that of a pod which is still there.
    pub challenger: bool,
    /// It is fetched and compiled, and waits for its turn.
    pub gated: bool,
    /// It is stopped, and its device would go back to it.
    pub fallback: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Leaving,
    /// It has ended, and is kept for a while so that the next is not made at once.
    Resting,
    Ended,
    Unready,
    Unknown,
    Ready,
    Available,
}

/// Devices, and their pods, are named by position.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    pub create: Vec<usize>,
    /// These get a gated pod.
    pub stage: Vec<usize>,
    /// The gated pods of these may start.
    pub release: Vec<usize>,
    pub delete: Vec<(usize, usize)>,
}

/// No device within reach is in the middle of an update.
pub(super) fn is_at_rest(devices: &[Device]) -> bool {
    let is_busy = |pod: &Daemon| {
        pod.health == Health::Leaving || (pod.current && pod.health != Health::Available)
    };
    let mut reachable = devices.iter().filter(|it| it.connected && it.fit == Fit::Wanted);
    reachable.all(|it| it.pods.len() == 1 && !it.pods.iter().any(is_busy))
}

/// How a device bears on the rollout's budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// It neither uses the budget nor needs it.
    Aside,
    /// It has no available pod, and nothing can be done about that now.
    Down,
    /// It has an old pod and a new one.
    Updating,
    /// The same, and it will switch by itself when it may.
    Armed,
    /// The same, but the new one is gated.
    Staged,
    /// Its new pod is gated, and it has no other that is available.
    Stranded,
    /// It has no available pod, so a new one loses nothing.
    Empty,
    Outdated,
}

impl Daemon {
    pub(super) fn is_live(&self) -> bool {
        self.health >= Health::Unready
    }
}

impl Device {
    /// A device that has just returned is not online until it has reported. Otherwise its pod would
    /// seem to be down, and a fleet that returned together would be updated all at once.
    pub(super) fn is_online(&self) -> bool {
        self.connected && self.pods.iter().all(|pod| pod.health != Health::Unknown)
    }

    /// The pods to delete, and what is left then.
    fn sort_out(&self, strategy: Strategy) -> (Vec<usize>, Standing) {
        let pods = &self.pods;
        let best = |current: bool| {
            let kind = |pod: &Daemon| pod.is_live() && pod.current == current;
            // An attempt at a version that is outdated by now is given up, unless it came off.
            let kept = |pod: &Daemon| current || !pod.challenger || pod.health >= Health::Ready;
            let candidates = (0..pods.len()).filter(|&at| kind(&pods[at]) && kept(&pods[at]));
            candidates.min_by_key(|&at| Reverse(pods[at].health))
        };
        let (new, mut old) = (best(true), best(false));
        // That of the bundle before may well run, though nobody has said so.
        old = old.or(pods.iter().rposition(|pod| self.visited && pod.is_live() && !pod.current));
        let health = |at: Option<usize>| at.map(|at| pods[at].health);
        let taken_over = match strategy {
            Strategy::Surge(_) => Health::Available,
            Strategy::Swap(_) | Strategy::OnDelete => Health::Ready,
        };
        // After an undo, the old pod may be what keeps the new one stopped.
        let is_in_the_way = |at: usize| new.is_some() && pods[at].challenger;
        old = old.filter(|&at| {
            (health(new) < Some(taken_over) || pods[at].fallback) && !is_in_the_way(at)
        });
        let is_in_reach = self.is_online() || self.visited;
        let doomed = |&at: &usize| match (self.fit, pods[at].health) {
            (_, Health::Leaving) => false,
            (Fit::Unwanted, _) | (_, Health::Ended) => true,
            (_, Health::Resting) => false,
            _ => Some(at) != new && Some(at) != old && (is_in_reach || new.is_some()),
        };
        let doomed: Vec<usize> = (0..pods.len()).filter(doomed).collect();
        // A new pod would find the ports and the memory of these still taken.
        let crowded =
            !doomed.is_empty() || (!self.visited && pods.iter().any(|pod| !pod.is_live()));
        let standing = match (health(new), health(old)) {
            _ if self.fit != Fit::Wanted || !is_in_reach => Standing::Aside,
            (_, old) if new.is_some_and(|at| pods[at].gated) => match old {
                Some(Health::Available) if !self.visited => Standing::Staged,
                _ => Standing::Stranded,
            },
            (Some(Health::Available), _) => Standing::Aside,
            (Some(_), Some(Health::Available)) if self.defers => Standing::Armed,
            (Some(_), Some(_)) => Standing::Updating,
            (Some(_), None) => Standing::Down,
            (None, Some(_)) if strategy == Strategy::OnDelete => Standing::Aside,
            (None, Some(Health::Available)) if crowded => Standing::Aside,
            (None, Some(Health::Available)) if !self.visited => Standing::Outdated,
            (None, _) if crowded => Standing::Down,
            (None, _) => Standing::Empty,
        };
        (doomed, standing)
    }
}

/// A device that puts updates off is staged outside the budget, and is let go with what the others leave
/// of it. So neither does a held one stop the rollout, nor do all switch at once when a window opens.
pub(super) fn plan(strategy: Strategy, devices: &[Device]) -> Plan {
    let (mut plan, mut queue, mut used, mut armed) = (Plan::default(), Vec::new(), 0, 0);
    for (at, device) in devices.iter().enumerate() {
        let (doomed, standing) = device.sort_out(strategy);
        plan.delete.extend(doomed.into_iter().map(|pod| (at, pod)));
        match standing {
            Standing::Empty => plan.create.push(at),
            Standing::Stranded => plan.release.push(at),
            Standing::Outdated if device.defers => plan.stage.push(at),
            Standing::Outdated | Standing::Staged => {
                queue.push((device.defers, standing != Standing::Staged, at))
            }
            Standing::Armed => armed += 1,
            Standing::Aside | Standing::Down | Standing::Updating => {}
        }
        used += usize::from(match (standing, strategy) {
            _ if device.visited || device.excused => false,
            (Standing::Aside | Standing::Outdated | Standing::Staged | Standing::Armed, _) => false,
            (Standing::Empty, Strategy::Surge(_)) => !device.pods.is_empty(),
            (Standing::Down, Strategy::Surge(_)) => false,
            _ => true,
        });
    }
    let budget = match strategy {
        Strategy::Swap(budget) | Strategy::Surge(budget) => budget.saturating_sub(used),
        Strategy::OnDelete => 0,
    };
    queue.sort_unstable();
    for (turn, (defers, is_bare, at)) in queue.into_iter().enumerate() {
        if turn + if defers { armed } else { 0 } < budget {
            if is_bare { &mut plan.create } else { &mut plan.release }.push(at);
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::Strategy::*;
    use super::*;

    /// `n` is a new pod and `o` an old one, with `!` for a challenger, and the health's first letter.
    /// `~` is a device that is offline, `-` one that is unwanted, and `=` one that is tolerated.
    /// `#` is one that is held and `@` one that is visited. A pod with `g` is gated, and with `f` a fallback.
    fn device(text: &str) -> Device {
        let pod = |word: &str| Daemon {
            current: word.starts_with('n'),
            challenger: word.contains('!'),
            gated: word.contains('g'),
            fallback: word.contains('f'),
            health: match word.chars().last().unwrap() {
                'A' => Health::Available,
                'R' => Health::Ready,
                'U' => Health::Unready,
                '?' => Health::Unknown,
                'E' => Health::Ended,
                'Z' => Health::Resting,
                _ => Health::Leaving,
            },
        };
        let fit = [('-', Fit::Unwanted), ('=', Fit::Tolerated)]
            .into_iter()
            .find(|it| text.contains(it.0));
        Device {
            fit: fit.map_or(Fit::Wanted, |it| it.1),
            connected: !text.contains('~'),
            defers: text.contains('#'),
            visited: text.contains('@'),
            excused: false,
            pods: text
                .trim_start_matches(['~', '-', '=', '#', '@'])
                .split_whitespace()
                .map(pod)
                .collect(),
        }
    }

    #[test]
    fn plans() {
        type Row =
            (&'static str, Strategy, &'static str, &'static [usize], &'static [(usize, usize)]);
        let rows: &[Row] = &[
            ("each wanted device that is online gets one", Swap(1), ",,~,-,=", &[0, 1], &[]),
            (
                "an unwanted one loses it, even offline",
                Swap(1),
                "-nA,~-n?,=nA",
                &[],
                &[(0, 0), (1, 0)],
            ),
            ("a rollout starts on one device", Swap(1), "oA,oA,oA", &[0], &[]),
            ("and keeps the old pod while the new is fetched", Swap(1), "oA n!U,oA", &[], &[]),
            ("the old goes when the new is ready", Swap(1), "oU n!R,oA", &[], &[(0, 0)]),
            ("the next follows when it is available", Swap(1), "oL nA,oA", &[1], &[]),
            ("offline devices use no budget", Swap(1), "~o?,~o? n!?,~,oA,oA", &[3], &[]),
            ("nor do those that have yet to report", Swap(1), "o?,o?,oA", &[2], &[]),
            ("a broken pod is replaced at once, and counts", Swap(1), "oA,oU,oU", &[1, 2], &[]),
            ("an undo frees the pod that gave way", Swap(1), "nU o!U,nA", &[], &[(0, 1)]),
            ("also on a device that is offline", Swap(1), "~n? o!?", &[], &[(0, 1)]),
            ("a third version drops the second", Swap(1), "oA o!U", &[], &[(0, 1)]),
            ("but not blindly", Swap(1), "~o? o!?", &[], &[]),
            ("a surge keeps the old until the new is available", Surge(1), "oA nR,oA", &[], &[]),
            ("and then moves on", Surge(1), "oA nA,oA", &[1], &[(0, 0)]),
            ("a device with no pod uses no surge", Surge(1), ",oA", &[0, 1], &[]),
            ("OnDelete waits for a deletion", OnDelete, "oA,oU,oL,", &[3], &[]),
            ("the old stays while the device may go back to it", Swap(1), "ofU n!A,oA", &[1], &[]),
            ("a visit does not wait for a turn", Swap(1), "oA n!U,~@o?,~@oA", &[1, 2], &[]),
            ("nor for word of the bundle before", Swap(1), "~@oL o!U", &[0], &[]),
            ("a second copy goes", Swap(1), "nU nA", &[], &[(0, 0)]),
            ("a failed pod goes after its rest", Swap(1), "nZ,nE", &[], &[(1, 0)]),
        ];
        for (name, strategy, devices, create, delete) in rows {
            let devices: Vec<Device> = devices.split(',').map(device).collect();
            let expected =
                Plan { create: create.to_vec(), delete: delete.to_vec(), ..Plan::default() };
            assert_eq!(plan(*strategy, &devices), expected, "{name}");
        }
    }

    #[test]
    fn devices_that_put_updates_off() {
        for (name, devices, expected) in [
            ("all are staged, and an open one goes ahead", "#oA,#oA,oA", [&[2][..], &[0, 1], &[]]),
            ("one is let go with what is left", "#oA n!gU,#oA n!gU,nA", [&[], &[], &[0]]),
            ("and no second", "#oA n!U,#oA n!gU", [&[], &[], &[]]),
            ("it holds up none that opens", "#oA n!U,oA n!gU,oA n!gU", [&[], &[], &[1]]),
            ("a staged one goes before one that has yet to fetch", "oA,oA n!gU", [&[], &[], &[1]]),
            ("a gate is no reason to have no pod", "oA n!U,#ngU", [&[], &[], &[1]]),
        ] {
            let plan = plan(Swap(1), &Vec::from_iter(devices.split(',').map(device)));
            assert_eq!([&plan.create[..], &plan.stage, &plan.release], expected, "{name}");
        }
    }

    /// Devices come and go, and pods start slowly. Only what a plan starts is held to the budget,
    /// since a device can return in the middle of its update.
    #[test]
    fn a_rollout_ends_and_keeps_its_bounds() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (budget, surges) = (rng.usize(1..4), rng.bool());
            let strategy = if surges { Surge(budget) } else { Swap(budget) };
            let mut devices = vec![device("oA"); rng.usize(1..12)];
            for step in 0..300 {
                let next = plan(strategy, &devices);
                for &(at, pod) in &next.delete {
                    devices[at].pods[pod].health = Health::Leaving;
                }
                for &at in &next.create {
                    assert!(devices[at].connected, "seed {seed}");
                    devices[at].pods.push(device(if surges { "nU" } else { "n!U" }).pods[0]);
                }
                let serves =
                    |it: &Device| it.pods.iter().any(|pod| pod.health == Health::Available);
                let doubled = |it: &Device| it.pods.iter().filter(|pod| pod.is_live()).count() > 1;
                let busy = devices.iter().filter(|it| it.connected && (doubled(it) || !serves(it)));
                assert!(next.create.is_empty() || busy.count() <= budget, "seed {seed}");
                assert!(!surges || devices.iter().all(serves), "seed {seed}");

                let at = rng.usize(..devices.len());
                devices[at].connected = step > 100 || rng.u8(..4) > 0;
                for device in devices.iter_mut().filter(|it| it.connected && rng.bool()) {
                    device.pods.retain(|pod| pod.health != Health::Leaving);
                    for pod in &mut device.pods {
                        pod.health = match (pod.current, pod.health) {
                            (true, Health::Unready) => Health::Ready,
                            (true, _) => Health::Available,
                            (false, health) => health,
                        };
                    }
                }
            }
            let done = |it: &Device| matches!(it.pods[..], [Daemon { current: true, .. }]);
            assert!(devices.iter().all(done), "seed {seed}");
        }
    }
}
