//! Sets of CPU, node or link numbers, written as the kernel writes them: `0-23,48-71`.

use std::fmt;
use std::str::FromStr;

/// Kept as sorted, separate, inclusive ranges, so that `0-4000000000` costs no more than `0-3`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct IdSet(Vec<(u32, u32)>);

impl IdSet {
    fn from_ranges(ranges: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let mut ranges: Vec<(u32, u32)> = ranges.into_iter().collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(ranges)
    }

    pub(crate) fn ranges(&self) -> &[(u32, u32)] {
        &self.0
    }

    /// As much of the list as `nvidia-smi` prints. It appends a range only while the text would stay
    /// within 15 characters, and counts a single number as a range.
    pub(crate) fn clipped(&self) -> Self {
        let fits = |&(count, (first, last)): &(usize, &(u32, u32))| -> bool {
            let before = self.first_ranges(count).to_string().len();
            before + usize::from(count > 0) + format!("{first}-{last}").len() <= 15
        };
        self.first_ranges(self.ranges().iter().enumerate().take_while(fits).count())
    }

    /// The set cut down to its first `count` ranges.
    pub(crate) fn first_ranges(&self, count: usize) -> Self {
        Self(self.0.iter().take(count).copied().collect())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }

    pub(crate) fn into_ids(self) -> impl Iterator<Item = u32> {
        self.0.into_iter().flat_map(|(first, last)| first..=last)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, id: u32) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last).contains(&id))
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        Self::from_ranges(self.0.iter().chain(&other.0).copied())
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        self.complement().union(&other.complement()).complement()
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        self.complement().union(other).complement()
    }

    fn complement(&self) -> Self {
        let starts = [Some(0)].into_iter().chain(self.0.iter().map(|range| range.1.checked_add(1)));
        let ends = self.0.iter().map(|range| range.0.checked_sub(1)).chain([Some(u32::MAX)]);
        Self(starts.zip(ends).filter_map(|(start, end)| start.zip(end)).collect())
    }
}

impl FromIterator<u32> for IdSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        Self::from_ranges(ids.into_iter().map(|id| (id, id)))
    }
}

impl FromStr for IdSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| -> Option<(u32, u32)> {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some((first.parse().ok()?, last.parse().ok()?)).filter(|(first, last)| first <= last)
        };
        if text.is_empty() {
            return Ok(Self::default());
        }
        let ranges: Option<Vec<(u32, u32)>> = text.split(',').map(range).collect();
        ranges.map(Self::from_ranges).ok_or_else(|| "not a list such as 0-23,48-71".into())
    }
}

impl fmt::Display for IdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (first, last)) in self.0.iter().enumerate() {
            write!(f, "{}{first}", if index == 0 { "" } else { "," })?;
            if first != last {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

stored_as_text!(IdSet, "^([0-9]+(-[0-9]+)?(,[0-9]+(-[0-9]+)?)*)?$");

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::testing::seeded(256))]

        #[test]
        fn it_behaves_as_a_set(a in btree_set(0..40u32, 0..30), b in btree_set(0..40u32, 0..30)) {
            let [x, y]: [IdSet; 2] = [&a, &b].map(|set| set.iter().copied().collect());
            assert_eq!(x.union(&y), a.union(&b).copied().collect());
            assert_eq!(x.intersection(&y), a.intersection(&b).copied().collect());
            assert_eq!(x.without(&y), a.difference(&b).copied().collect());
            assert_eq!(x.to_string().parse(), Ok(x));
        }
    }

    #[test]
    fn a_cut_or_backward_list_is_refused() {
        for text in ["0-", "0,", "3-1", "-1", "a"] {
            assert!(text.parse::<IdSet>().is_err(), "{text}");
        }
    }
}
