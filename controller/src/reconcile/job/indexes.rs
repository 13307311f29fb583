//! A set of completion indexes, written as Kubernetes writes it: `0-2,5`.

use std::fmt;

/// Ascending ranges that neither overlap nor touch, each with its last index.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Indexes(Vec<(u32, u32)>);

impl Indexes {
    /// Leaves out what is no range.
    pub(super) fn parse(text: &str) -> Self {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some((first.parse().ok()?, last.parse().ok()?)).filter(|(first, last)| first <= last)
        };
        Self::of(text.split(',').filter_map(range).collect())
    }

    fn of(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        Self(ranges)
    }

    pub(super) fn with(&self, more: impl IntoIterator<Item = u32>) -> Self {
        Self::of(self.0.iter().copied().chain(more.into_iter().map(|it| (it, it))).collect())
    }

    pub(super) fn contains(&self, index: u32) -> bool {
        self.0
            .get(self.0.partition_point(|range| range.1 < index))
            .is_some_and(|range| range.0 <= index)
    }

    pub(super) fn len(&self) -> u32 {
        self.0
            .iter()
            .fold(0, |sum, (first, last)| sum.saturating_add(last - first).saturating_add(1))
    }

    /// The indexes below `end` that it lacks, from the lowest.
    pub(super) fn missing(&self, end: u32) -> impl Iterator<Item = u32> {
        let starts = std::iter::once(0).chain(self.0.iter().map(|range| range.1.saturating_add(1)));
        let ends = self.0.iter().map(|range| range.0).chain([end]);
        starts.zip(ends).flat_map(move |(from, to)| from..to.min(end))
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().map(|&(first, last)| match last - first {
            0 => first.to_string(),
            1 => format!("{first},{last}"),
            _ => format!("{first}-{last}"),
        });
        f.write_str(&parts.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_merge_and_gaps_are_found() {
        let indexes = Indexes::parse("0-2,x,7,9-8").with([3, 8, 11, 1]);
        assert_eq!((indexes.to_string().as_str(), indexes.len()), ("0-3,7,8,11", 7));
        assert_eq!(indexes.missing(10).collect::<Vec<_>>(), [4, 5, 6, 9]);
        assert_eq!([3, 4, 11, 12].map(|index| indexes.contains(index)), [true, false, true, false]);
        assert_eq!(Indexes::parse("").missing(2).collect::<Vec<_>>(), [0, 1]);
    }
}
