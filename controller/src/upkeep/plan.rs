//! Which devices are ordered to upgrade now. Pure.

use std::collections::BTreeSet;

use skerry_protocol::upkeep::Step;

pub(super) struct Device<'a, Site> {
    pub site: Site,
    pub step: Option<&'a Step>,
    pub is_online: bool,
    pub is_ordered: bool,
}

/// By position. A device that has switched holds its place while it is silent, since silence may be
/// how the new agent fails. One that goes away before that gives its place up, and so does one
/// that waits for a pod.
pub(super) fn plan<Site: Ord>(devices: &[Device<Site>], batch: usize) -> BTreeSet<usize> {
    let open = || {
        devices.iter().enumerate().filter(|(_, it)| {
            !it.step.is_some_and(|step| step.is_final() || *step == Step::Waiting)
        })
    };
    let holds =
        |it: &Device<Site>| it.step == Some(&Step::Trying) || (it.is_ordered && it.is_online);
    let (mut held, mut waiting): (Vec<_>, Vec<_>) = open().partition(|(_, it)| holds(it));
    // Two may claim to be trying where one place is left, after an order that was taken back.
    held.sort_by_key(|(_, it)| (!it.is_ordered, it.step != Some(&Step::Trying)));
    held.truncate(batch);
    waiting.retain(|(_, it)| it.is_online);
    waiting.sort_by_key(|(_, it)| it.step.is_none());

    // One of each site first, so that a site keeps serving where the batch allows.
    let mut busy = BTreeSet::from_iter(held.iter().map(|(_, it)| &it.site));
    let (apart, beside): (Vec<_>, Vec<_>) =
        waiting.into_iter().partition(|(_, it)| busy.insert(&it.site));
    held.into_iter().chain(apart).chain(beside).take(batch).map(|(at, _)| at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A site's letter, then `!` if it is ordered, `~` if it is offline, and its step's first letter.
    fn ordered(devices: &str, batch: usize) -> Vec<usize> {
        let devices = devices.split(' ').map(|word| Device {
            site: word.chars().next(),
            step: match word.chars().last() {
                Some('F') => Some(&Step::Fetching),
                Some('T') => Some(&Step::Trying),
                Some('W') => Some(&Step::Waiting),
                Some('D') => Some(&Step::Done),
                _ => None,
            },
            is_online: !word.contains('~'),
            is_ordered: word.contains('!'),
        });
        plan(&Vec::from_iter(devices), batch).into_iter().collect()
    }

    #[test]
    fn the_batch_is_a_window_over_the_devices_that_are_online() {
        for (devices, batch, expected) in [
            ("a b c", 2, vec![0, 1]),
            ("a!D b!F c", 2, vec![1, 2]),
            ("a~ b c", 1, vec![1]),
            ("a!~F b", 1, vec![1]),
            ("a!~T b", 1, vec![0]),
            ("a~T b", 1, vec![0]),
            ("aT b!F", 1, vec![1]),
            ("a!W b", 1, vec![1]),
            ("a bF", 1, vec![1]),
            ("a a b b", 2, vec![0, 2]),
            ("a a b", 3, vec![0, 1, 2]),
            ("aD bD", 5, vec![]),
        ] {
            assert_eq!(ordered(devices, batch), expected, "{devices}");
        }
    }
}
