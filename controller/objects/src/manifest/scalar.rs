//! What an unquoted YAML scalar means to kubectl, which follows YAML 1.1.

use serde_json::Value;

pub(super) enum Plain {
    Text,
    Other(Value),
    /// Infinity or not-a-number, which JSON cannot hold.
    NotFinite,
}

pub(super) fn resolve(text: &str) -> Plain {
    Plain::Other(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" => return Plain::NotFinite,
        _ if matches!(unsigned(text), ".inf" | ".Inf" | ".INF") => return Plain::NotFinite,
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let digits = text.replace('_', "");
            match integer(&digits).or_else(|| float(&digits)) {
                Some(number) => number,
                None => return Plain::Text,
            }
        }
        _ => return Plain::Text,
    })
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn integer(text: &str) -> Option<Value> {
    let (radix, digits) = match unsigned(text).split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ => (if unsigned(text).starts_with('0') { 8 } else { 10 }, unsigned(text)),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') {
        0_i64.checked_sub_unsigned(magnitude).map(Value::from)
    } else {
        Some(magnitude.into())
    }
}

fn float(text: &str) -> Option<Value> {
    text.parse::<f64>().ok().filter(|real| real.is_finite()).map(number)
}

/// kubectl sends 2.0 as 2, so a whole number is one however it was written.
pub(super) fn number(real: f64) -> Value {
    format!("{real}").parse::<i64>().map_or_else(|_| real.into(), Value::from)
}
