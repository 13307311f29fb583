//! Which connected clients want a topic, at a cost that does not grow with those who do not.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

#[derive(Default)]
pub(super) struct Filters(BTreeMap<String, BTreeSet<String>>);

impl Filters {
    pub(super) fn set(&mut self, filter: &str, client: &str, is_wanted: bool) {
        if is_wanted {
            self.0.entry(filter.to_owned()).or_default().insert(client.to_owned());
        } else if self.0.get_mut(filter).is_some_and(|it| it.remove(client) && it.is_empty()) {
            self.0.remove(filter);
        }
    }

    pub(super) fn exactly(&self, filter: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.0.get(filter).into_iter().flatten()
    }

    pub(super) fn clients(&self, topic: &str) -> BTreeSet<&String> {
        let (mut found, mut stems) = (BTreeSet::new(), vec![String::new()]);
        let has_stem = |stem: &String| {
            let mut later = self.0.range::<String, _>((Bound::Included(stem), Bound::Unbounded));
            later.next().is_some_and(|(filter, _)| filter.starts_with(stem))
        };
        for (depth, level) in topic.split('/').enumerate() {
            let slash = if depth == 0 { "" } else { "/" };
            found.extend(
                stems.iter().filter_map(|stem| self.0.get(&format!("{stem}{slash}#"))).flatten(),
            );
            let longer =
                stems.iter().flat_map(|stem| [level, "+"].map(|it| format!("{stem}{slash}{it}")));
            stems = longer.filter(has_stem).collect();
        }
        let whole = stems.into_iter().flat_map(|stem| [format!("{stem}/#"), stem]);
        found.extend(whole.filter_map(|filter| self.0.get(&filter)).flatten());
        found
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::edge::covers;

    use super::*;

    #[test]
    fn it_finds_exactly_the_filters_that_cover_a_topic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut path = |words: &[&'static str]| {
            Vec::from_iter((0..rng.usize(1..4)).map(|_| words[rng.usize(..words.len())])).join("/")
        };
        let mut all = BTreeSet::from_iter((0..60).map(|_| path(&["a", "ab", "b", "+", "#"])));
        all.retain(|it| !it.contains("#/"));
        let mut filters = Filters::default();
        all.iter().for_each(|filter| filters.set(filter, filter, true));
        for topic in (0..200).map(|_| path(&["a", "ab", "b", "c"])) {
            assert_eq!(
                filters.clients(&topic),
                all.iter().filter(|it| covers(it, &topic)).collect(),
                "{topic}"
            );
        }
        all.iter().for_each(|filter| filters.set(filter, filter, false));
        assert!(filters.0.is_empty());
    }
}
