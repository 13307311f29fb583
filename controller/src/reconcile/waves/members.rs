//! Which devices or sites a wave reaches, and how each does with the new version. Pure.

use std::collections::BTreeMap;

use skerry_objects::waves::{Reach, Wave};
use skerry_protocol::NodeName;
use skerry_protocol::charter::{READY_WITHIN_SECONDS, Rollback};

use crate::json::Labels;
use crate::view::{Gate, Plight, PodView, Stage, View};

/// From the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mark {
    Ready {
        restarts: u32,
    },
    /// It waits for its turn, a node or a download, which may take any time.
    Coming,
    /// It has this many seconds to become ready.
    Starting(u32),
    Staged,
    Offline,
    Failed(&'static str),
}

impl Mark {
    pub(crate) fn of(view: &View, pod: &PodView) -> Self {
        let within = match pod.rollback {
            Some(Rollback::AfterSeconds(seconds)) => seconds,
            _ => READY_WITHIN_SECONDS,
        };
        match (pod.plight, pod.stage) {
            _ if pod.deletion.is_some() => Self::Coming,
            (Some(Plight::RolledBack), _) => Self::Failed("was rolled back by its device"),
            (_, Stage::Unknown) => Self::Offline,
            _ if view.is_cut_off(pod) => Self::Offline,
            (Some(Plight::Crashing), _) => Self::Failed("crashes"),
            (_, Stage::Finished) => Self::Failed("was evicted"),
            (Some(Plight::Held), _) => Self::Staged,
            _ if pod.gate == Gate::Staged && view.is_deferred(pod) => Self::Staged,
            (_, Stage::Ready { .. }) => Self::Ready { restarts: pod.restarts },
            (Some(Plight::Stuck), _) | (_, Stage::Running) => Self::Starting(within),
            (_, Stage::Pending) => Self::Coming,
        }
    }
}

/// A device or a site.
#[derive(Debug, Clone, Default)]
pub(crate) struct Unit<'a> {
    pub name: &'a str,
    pub site: &'a str,
    /// Of its nodes.
    pub labels: Vec<&'a Labels>,
    /// Where it has pods of the new version.
    pub nodes: Vec<&'a NodeName>,
    /// `None` while it has not been given the new version.
    pub mark: Option<Mark>,
    /// It has the version that an undo goes back to.
    pub is_stable: bool,
    pub is_online: bool,
    pub defers: bool,
    pub by_bundle: bool,
}

impl Unit<'_> {
    pub(super) fn is_named_by(&self, reach: &Reach) -> bool {
        match reach {
            Reach::Labelled(selector) => self.labels.iter().any(|it| selector.matches(it)),
            Reach::Until(_) => false,
            Reach::Rest => true,
        }
    }
}

/// Whether each is in one of the waves that have begun. One that has the version stays in, so a canary
/// that falls silent is waited for, and not followed by another.
pub(super) fn choose(begun: &[Wave], units: &[Unit]) -> Vec<bool> {
    let is_in =
        |unit: &Unit| unit.mark.is_some() || begun.iter().any(|it| unit.is_named_by(&it.reach));
    let mut chosen = Vec::from_iter(units.iter().map(is_in));
    // A device without a link could never pass, so a count leaves it out.
    let linked = || (0..units.len()).filter(|&at| !units[at].by_bundle);
    let counts = begun.iter().filter_map(|wave| match wave.reach {
        Reach::Until(share) => Some(share.of(linked().count()).div_ceil(100)),
        _ => None,
    });
    let missing =
        counts.max().unwrap_or(0).saturating_sub(linked().filter(|&at| chosen[at]).count());
    let mut seen = BTreeMap::new();
    let ranked = linked().map(|at| {
        let unit = &units[at];
        let in_site = *seen.entry(unit.site).and_modify(|count| *count += 1).or_insert(0);
        (!unit.is_online, unit.defers, unit.is_stable, in_site, at)
    });
    let mut ranked = Vec::from_iter(ranked.filter(|(.., at)| !chosen[*at]));
    ranked.sort_unstable();
    ranked.into_iter().take(missing).for_each(|(.., at)| chosen[at] = true);
    chosen
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use skerry_objects::annotations::WAVES;
    use skerry_objects::waves::Waves;

    use super::*;

    /// A unit is its site's letter, then `n` if it has the new version, `x` an abandoned one, `~` for
    /// offline, `h` for held, `b` for by bundle and `*` for the label.
    #[test]
    fn choices() {
        let early = Labels::from([("ring".into(), "early".into())]);
        for (name, waves, units, expected) in [
            ("one canary", "1", "A A A", vec![0]),
            ("that is online and open", "1", "A~ Ah A", vec![2]),
            ("a held one before one that is offline", "1", "A~ Ah", vec![1]),
            ("and stays the canary when it falls silent", "1", "A An~ A", vec![1]),
            ("one with an abandoned version is mended first", "1", "A Ax", vec![1]),
            (
                "a share rounds up, and includes the earlier waves",
                "1, 50%",
                "A A A A An",
                vec![0, 1, 4],
            ),
            ("sites take turns", "3", "A A A B B C", vec![0, 3, 5]),
            ("a label takes all that have it", "ring=early", "A A* A*~", vec![1, 2]),
            ("a count passes over devices without a link", "2", "Ab~ A", vec![1]),
        ] {
            let units = Vec::from_iter(units.split(' ').map(|word| Unit {
                name: word,
                site: &word[..1],
                labels: Vec::from_iter(word.contains('*').then_some(&early)),
                nodes: Vec::new(),
                mark: word.contains('n').then_some(Mark::Coming),
                is_stable: !word.contains(['n', 'x']),
                is_online: !word.contains('~'),
                defers: word.contains('h'),
                by_bundle: word.contains('b'),
            }));
            let all = Waves::of(&json!({ "metadata": { "annotations": { WAVES: waves } } }))
                .unwrap()
                .waves;
            let chosen = choose(&all[..all.len() - 1], &units);
            assert_eq!(
                Vec::from_iter((0..units.len()).filter(|&at| chosen[at])),
                expected,
                "{name}"
            );
            assert!(choose(&all, &units).iter().all(|it| *it), "{name}");
        }
    }
}
