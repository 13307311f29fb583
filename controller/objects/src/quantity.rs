//! Kubernetes' amounts of CPU and memory: `250m`, `64Mi`, `1e3`.

use std::fmt;
use std::ops::{Add, Mul};
use std::str::FromStr;

use crate::text::{lookalike_hint, quoted};

const NANOS_IN_ONE: i128 = 1_000_000_000;
/// Each is a thousand times the one before it.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An exact amount, down to a billionth. It remembers the style in which it was written.
#[derive(Clone, Copy, Debug)]
pub struct Quantity {
    nanos: i128,
    style: Style,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Decimal,
    Binary,
    Exponent,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("invalid quantity {}; did you mean {suggestion:?}?", quoted(.text))]
    Unit { text: String, suggestion: String },
    #[error(
        "invalid quantity {}: write a number with an optional unit (m, k, M, G, Ki, Mi, Gi), as in 250m or 64Mi{}",
        quoted(.0),
        lookalike_hint(.0)
    )]
    Syntax(String),
    #[error("the quantity {} is out of range", quoted(.0))]
    Range(String),
}

impl Quantity {
    pub const ZERO: Self = Self { nanos: 0, style: Style::Decimal };

    /// In whole units, such as bytes; rounded away from zero, and saturating.
    pub fn value(self) -> i64 {
        self.counted_in(NANOS_IN_ONE)
    }

    /// In thousandths, such as millicores; rounded away from zero, and saturating.
    pub fn milli(self) -> i64 {
        self.counted_in(NANOS_IN_ONE / 1000)
    }

    pub fn is_whole(self) -> bool {
        self.nanos % NANOS_IN_ONE == 0
    }

    fn counted_in(self, unit: i128) -> i64 {
        let count = self.nanos / unit + (self.nanos % unit).signum();
        i64::try_from(count).unwrap_or(if count < 0 { i64::MIN } else { i64::MAX })
    }
}

impl From<u32> for Quantity {
    fn from(count: u32) -> Self {
        Self { nanos: i128::from(count) * NANOS_IN_ONE, ..Self::ZERO }
    }
}

impl Add for Quantity {
    type Output = Self;

    /// Saturates. The sum is written as the first term that is not zero.
    fn add(self, other: Self) -> Self {
        let style = if self.nanos == 0 { other.style } else { self.style };
        Self { nanos: self.nanos.saturating_add(other.nanos), style }
    }
}

impl Mul<i64> for Quantity {
    type Output = Self;

    /// Saturates.
    fn mul(self, factor: i64) -> Self {
        Self { nanos: self.nanos.saturating_mul(factor.into()), ..self }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end =
            unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() == 0 || fraction.contains('.') {
            return Err(QuantityError::Syntax(text.into()));
        }
        let Some((style, power_of_ten, factor)) = unit(suffix) else {
            return Err(match intended_unit(suffix) {
                Some(unit) => {
                    QuantityError::Unit { text: text.into(), suggestion: format!("{number}{unit}") }
                }
                None => QuantityError::Syntax(text.into()),
            });
        };
        let nanos = nanos(whole, fraction.trim_end_matches('0'), power_of_ten, factor)
            .ok_or_else(|| QuantityError::Range(text.into()))?;
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, style })
    }
}

/// A suffix as its style, a power of ten and a further factor.
fn unit(suffix: &str) -> Option<(Style, i64, i128)> {
    if let Some((_, power)) =
        DECIMAL.iter().zip((-9..).step_by(3)).find(|(unit, _)| **unit == suffix)
    {
        return Some((Style::Decimal, power, 1));
    }
    if let Some(index) = BINARY.iter().position(|unit| *unit == suffix) {
        return Some((Style::Binary, 0, 1 << (10 * index)));
    }
    let power: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Style::Exponent, power.into(), 1))
}

/// `None` when the amount is too large to hold.
fn nanos(whole: &str, fraction: &str, power_of_ten: i64, factor: i128) -> Option<i128> {
    let digits = format!("0{whole}{fraction}").parse::<i128>().ok()?.checked_mul(factor)?;
    let power = power_of_ten + 9 - i64::try_from(fraction.len()).ok()?;
    let scale =
        u32::try_from(power.unsigned_abs()).ok().and_then(|power| 10_i128.checked_pow(power));
    match scale {
        _ if digits == 0 => Some(0),
        _ if power >= 0 => digits.checked_mul(scale?),
        Some(scale) => Some(digits / scale + (digits % scale).signum()),
        None => Some(1),
    }
}

fn intended_unit(suffix: &str) -> Option<&'static str> {
    let suffix = suffix.trim();
    if let Some(unit) = DECIMAL.iter().find(|unit| **unit == suffix && suffix != "m") {
        return Some(unit);
    }
    match suffix.to_ascii_lowercase().as_str() {
        "m" | "mcpu" | "millicores" => Some("m"),
        "b" | "bytes" | "core" | "cores" | "cpu" | "cpus" => Some(""),
        other => {
            let letter = other.trim_end_matches('b').trim_end_matches('i');
            BINARY[1..].iter().copied().find(|unit| unit[..1].eq_ignore_ascii_case(letter))
        }
    }
}

/// Divides by `base` while that is exact, at most `most` times; returns the rest and the count.
fn reduce(mut amount: i128, base: i128, most: usize) -> (i128, usize) {
    let mut steps = 0;
    while steps < most && amount % base == 0 {
        amount /= base;
        steps += 1;
    }
    (amount, steps)
}

impl fmt::Display for Quantity {
    /// A whole number with the largest unit that fits, in the style that was read.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        if self.style == Style::Binary
            && self.is_whole()
            && self.nanos.saturating_abs() >= 1024 * NANOS_IN_ONE
        {
            let (amount, steps) = reduce(self.nanos / NANOS_IN_ONE, 1024, BINARY.len() - 1);
            return write!(f, "{amount}{}", BINARY[steps]);
        }
        let (amount, steps) = reduce(self.nanos, 1000, DECIMAL.len() - 1);
        match steps.cast_signed() * 3 - 9 {
            power if self.style == Style::Exponent && power != 0 => write!(f, "{amount}e{power}"),
            _ => write!(f, "{amount}{}", DECIMAL[steps]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_canonically_and_rounds_up() {
        for (text, printed, value, milli) in [
            ("0.5", "500m", 1, 500),
            ("1000m", "1", 1, 1000),
            (".0001", "100u", 1, 1),
            ("1.5Gi", "1536Mi", 1_610_612_736, 1_610_612_736_000),
            ("0.5Ki", "512", 512, 512_000),
            ("1024Ki", "1Mi", 1_048_576, 1_048_576_000),
            ("1048576", "1048576", 1_048_576, 1_048_576_000),
            ("12000", "12k", 12_000, 12_000_000),
            ("12e4", "120e3", 120_000, 120_000_000),
            ("-1.5", "-1500m", -2, -1500),
            ("0Gi", "0", 0, 0),
            ("1e-999", "1e-9", 1, 1),
            ("100E", "100E", i64::MAX, i64::MAX),
        ] {
            let quantity: Quantity = text.parse().unwrap();
            assert_eq!(
                (quantity.to_string().as_str(), quantity.value(), quantity.milli()),
                (printed, value, milli)
            );
        }
    }

    #[test]
    fn says_what_was_meant() {
        for (text, want) in [
            ("64MB", "\"64Mi\""),
            ("1GiB", "\"1Gi\""),
            ("64 Mi", "\"64Mi\""),
            ("64K", "\"64Ki\""),
            ("2g", "\"2Gi\""),
            ("2 cores", "\"2\""),
            ("lots", "write a number"),
            ("1.2.3", "write a number"),
            ("", "write a number"),
            ("1e999", "out of range"),
        ] {
            let error = text.parse::<Quantity>().unwrap_err().to_string();
            assert!(error.contains(want), "{error}");
        }
    }
}
