//! Which of the nodes that will do is best. What the manifest wishes for comes first, and Skerry's
//! own preferences settle ties.

use super::rules::Effect;
use super::subject::{Candidate, Subject};

/// More is better, and `None` is worst. Only the differences between nodes matter.
type Wish = fn(&Subject, &Candidate) -> Option<i64>;
/// Less is better.
type Cost = fn(&Subject, &Candidate) -> u64;

/// Each gives a node 0 to 100 points, times its weight, which is Kubernetes'.
const WISHES: &[(i64, Wish)] =
    &[(3, few_taints), (2, node_affinity), (2, pod_affinity), (2, spread)];
/// Each decides among the nodes that those before it left level.
const COSTS: &[Cost] = &[siblings, no_vacancy, load, |_, it| it.usage.pods];

/// What a download is worth in points of [`load`]. It may cross a metered link, but a node that has
/// an image must not therefore get every pod of it.
const DOWNLOAD: u64 = 20;

pub(super) fn best<'a>(subject: &Subject, mut nodes: Vec<Candidate<'a>>) -> Option<Candidate<'a>> {
    // A pod would start there only when somebody has carried it there.
    let away = nodes.iter().map(|it| !it.node.ready).collect();
    keep_least(&mut nodes, away);
    let mut points = vec![0; nodes.len()];
    for (weight, wish) in WISHES {
        let raw: Vec<_> = nodes.iter().map(|it| wish(subject, it)).collect();
        let known = || raw.iter().flatten().copied();
        let Some((least, most)) = known().min().zip(known().max()) else { continue };
        // A node without a value ranks one step below all that have one.
        let least = least - i64::from(raw.contains(&None));
        for (points, raw) in points.iter_mut().zip(&raw) {
            *points += weight * 100 * (raw.unwrap_or(least) - least) / (most - least).max(1);
        }
    }
    keep_least(&mut nodes, points.iter().map(|points| -points).collect());
    for cost in COSTS {
        let costs = nodes.iter().map(|it| cost(subject, it)).collect();
        keep_least(&mut nodes, costs);
    }
    nodes.first().copied()
}

fn keep_least<T: Ord + Copy>(nodes: &mut Vec<Candidate>, values: Vec<T>) {
    let (least, mut values) = (values.iter().min().copied(), values.into_iter());
    nodes.retain(|_| values.next() == least);
}

fn few_taints(subject: &Subject, it: &Candidate) -> Option<i64> {
    Some(-(subject.own.rules().untolerated(it.node, Effect::PreferNoSchedule).count() as i64))
}

fn node_affinity(subject: &Subject, it: &Candidate) -> Option<i64> {
    Some(subject.own.rules().liking(it.name, it.node))
}

fn pod_affinity(subject: &Subject, it: &Candidate) -> Option<i64> {
    Some(subject.neighbours.favour(it.node))
}

fn spread(subject: &Subject, it: &Candidate) -> Option<i64> {
    subject.skews.iter().map(|skew| Some(-i64::from(skew.excess(it.node)?))).sum()
}

/// Pods of the same controller.
pub(super) fn siblings(subject: &Subject, it: &Candidate) -> u64 {
    let replicas = subject.own.pod.group.as_ref().and_then(|group| it.usage.replicas.get(group));
    replicas.copied().unwrap_or(0).into()
}

fn no_vacancy(_: &Subject, it: &Candidate) -> u64 {
    (!it.vacating).into()
}

/// The percentages of CPU, memory and pods that would be taken, and more if an image is missing.
fn load(subject: &Subject, it: &Candidate) -> u64 {
    let (pod, Candidate { node, usage, .. }) = (subject.own.pod, it);
    let share = |wanted: u64, used: u64, allocatable: u64| {
        let percent =
            (u128::from(wanted) + u128::from(used)) * 100 / u128::from(allocatable.max(1));
        percent.min(100) as u64
    };
    let mut images = pod.template.iter().flat_map(|template| &template.images);
    share(pod.demands.millicores, usage.millicores, node.millicores)
        + share(pod.demands.memory_bytes, usage.memory_bytes, node.memory_bytes)
        + share(1, usage.pods, node.pods)
        + if images.all(|image| usage.images.contains_key(image)) { 0 } else { DOWNLOAD }
}
