//! The five fields of a cron line, in Kubernetes' dialect.
//!
//! croner's own is wider in places (`L`, `#`, a weekday 7) and narrower in others (`5/10`, `?` as an
//! hour), so it is handed nothing but lists of numbers and `*`.

use std::collections::BTreeSet;

use crate::text::quoted;

struct Field {
    name: &'static str,
    least: u32,
    most: u32,
    /// For the values from `least` on.
    words: &'static str,
}

const FIELDS: [Field; 5] = [
    Field { name: "minute", least: 0, most: 59, words: "" },
    Field { name: "hour", least: 0, most: 23, words: "" },
    Field { name: "day of the month", least: 1, most: 31, words: "" },
    Field {
        name: "month",
        least: 1,
        most: 12,
        words: "jan feb mar apr may jun jul aug sep oct nov dec",
    },
    Field { name: "day of the week", least: 0, most: 6, words: "sun mon tue wed thu fri sat" },
];

const LONGEST_MONTHS: [u32; 12] = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

/// `None` for a star. That is more than every value: of two day fields without one, either may match.
type Values = Option<BTreeSet<u32>>;

/// The line in numbers, or `None` if it names no day that exists.
pub(super) fn spell_out(line: &str) -> Result<Option<String>, String> {
    let texts: Vec<_> = line.split_whitespace().take(FIELDS.len() + 1).collect();
    if texts.len() != FIELDS.len() {
        return Err(format!(
            "expected exactly 5 fields, found {}: minute, hour, day of the month, month and day of the week",
            line.split_whitespace().count()
        ));
    }
    let read = |(field, text): (&Field, &str)| {
        field.values(text).map_err(|why| format!("in the {}, {why}", field.name))
    };
    let all = FIELDS.iter().zip(texts).map(read).collect::<Result<Vec<_>, _>>()?;
    if let [_, _, Some(days), Some(months), None] = &all[..] {
        let mut lengths = (1..).zip(LONGEST_MONTHS).filter(|(month, _)| months.contains(month));
        if !lengths.any(|(_, length)| days.iter().any(|day| *day <= length)) {
            return Ok(None);
        }
    }
    let spell = |values: &Values| match values {
        Some(values) => Vec::from_iter(values.iter().map(u32::to_string)).join(","),
        None => "*".into(),
    };
    Ok(Some(Vec::from_iter(all.iter().map(spell)).join(" ")))
}

impl Field {
    fn values(&self, text: &str) -> Result<Values, String> {
        let (mut values, mut star) = (BTreeSet::new(), false);
        for part in text.split(',').filter(|part| !part.is_empty()) {
            let (range, step) = match part.split_once('/') {
                Some((range, step)) => (range, Some(self::step(step)?)),
                None => (part, None),
            };
            let (first, last) = match range.split_once('-') {
                _ if matches!(range, "*" | "?") => {
                    star |= step.is_none_or(|step| step == 1);
                    (self.least, self.most)
                }
                Some((first, last)) => (self.value(first)?, self.value(last)?),
                None if step.is_some() => (self.value(range)?, self.most),
                None => (self.value(range)?, self.value(range)?),
            };
            if first > last {
                return Err(format!("the range {} runs backwards", quoted(range)));
            }
            values.extend((first..=last).step_by(step.unwrap_or(1)));
        }
        if values.is_empty() {
            Err("there is no value".into())
        } else {
            Ok((!star).then_some(values))
        }
    }

    fn value(&self, text: &str) -> Result<u32, String> {
        let mut words = (self.least..).zip(self.words.split_whitespace());
        let named = words.find(|(_, word)| word.eq_ignore_ascii_case(text)).map(|(value, _)| value);
        let Self { least, most, .. } = *self;
        named
            .or_else(|| text.parse().ok())
            .filter(|value| (least..=most).contains(value))
            .ok_or_else(|| format!("{} is not a number from {least} to {most}", quoted(text)))
    }
}

fn step(text: &str) -> Result<usize, String> {
    let step = text.parse().ok().filter(|step| *step > 0);
    step.ok_or_else(|| format!("the step {} is not a positive number", quoted(text)))
}
