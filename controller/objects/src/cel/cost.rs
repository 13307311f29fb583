//! What an evaluation may spend. The `cel` crate counts nothing, so [`super::meter`] plants calls
//! to these functions in every expression. A unit is one value, one step of a loop's body, or 16
//! bytes of text.

use std::cell::Cell;

use cel::common::types::{
    CelBool, CelBytes, CelInt, CelList, CelMap, CelOptional, CelString, DYN_TYPE, STRING_TYPE,
};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};
use regex::RegexBuilder;

/// For one policy on one object. It is Kubernetes' figure for one expression.
pub(super) const BUDGET: u64 = 1_000_000;
const BYTES_IN_A_UNIT: u64 = 16;
/// Deeper than any object. Values are copied and dropped recursively.
const MAX_VALUE_DEPTH: usize = 200;
/// A pattern pays for the smallest of these that its compiled form fits.
const PATTERN_SIZES: [u64; 3] = [4 << 10, 32 << 10, 256 << 10];
/// Folding the case of one wide class takes far longer than its few bytes suggest.
const CASE_FOLDING: u64 = 20_000;

// CEL's grammar has no `@`, so an expression cannot name these itself.
/// Returns its argument, for its weight.
pub(super) const VALUE: &str = "@value";
/// Returns a loop's range, for its length times the size of the body.
pub(super) const RANGE: &str = "@range";
/// Returns a call's operands, for the first one's weight times the length of the others.
pub(super) const PRODUCT: &str = "@product";
pub(super) const MATCHES: &str = "@matches";

thread_local! {
    /// Each evaluation has a thread of its own. `None` once it has overspent.
    static LEFT: Cell<Option<u64>> = const { Cell::new(Some(BUDGET)) };
}

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(VALUE, VALUE, vec![DYN_TYPE], value)?;
    env.add_overload(RANGE, RANGE, vec![DYN_TYPE, DYN_TYPE], range)?;
    env.add_overload(PRODUCT, PRODUCT, vec![DYN_TYPE], product)?;
    env.add_overload(MATCHES, MATCHES, vec![STRING_TYPE, STRING_TYPE], matches)
}

pub(super) fn is_overspent() -> bool {
    LEFT.get().is_none()
}

/// The price is not even worked out once nothing is left.
fn pay(price: impl FnOnce() -> u64) -> Result<(), ExecutionError> {
    LEFT.set(LEFT.get().and_then(|left| left.checked_sub(price())));
    LEFT.get().map(drop).ok_or_else(|| ExecutionError::function_error(VALUE, "overspent"))
}

fn text(value: &dyn Val) -> &str {
    value.downcast_ref::<CelString>().map_or("", |text| text.inner())
}

fn weight(value: &dyn Val, depth: usize) -> u64 {
    let inner = |value: &dyn Val| weight(value, depth + 1);
    1 + if depth > MAX_VALUE_DEPTH {
        BUDGET
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| inner(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, entry)| inner(key.inner()) + inner(entry.as_ref())).sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, inner)
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len() as u64 / BYTES_IN_A_UNIT
    } else {
        text(value).len() as u64 / BYTES_IN_A_UNIT
    }
}

fn operands<'b, 'v, const N: usize>(
    args: Vec<CowVal<'b, 'v>>,
) -> Result<[CowVal<'b, 'v>; N], ExecutionError> {
    args.try_into().map_err(|args: Vec<_>| ExecutionError::invalid_argument_count(N, args.len()))
}

fn value<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [value] = operands(args)?;
    pay(|| weight(value.as_ref(), 0)).map(|()| value)
}

fn range<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [range, body] = operands(args)?;
    let length = range.as_sizer().map_or(0, |sizer| sizer.size().inner().unsigned_abs());
    let body = body.downcast_ref::<CelInt>().map_or(1, |size| size.inner().unsigned_abs());
    pay(|| length.saturating_mul(body)).map(|()| range)
}

fn product<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [all] = operands(args)?;
    if let Some([first, others @ ..]) = all.downcast_ref::<CelList>().map(CelList::inner) {
        let length: u64 = others.iter().map(|other| text(other.as_ref()).len() as u64).sum();
        // Splitting into characters makes a value of each byte.
        pay(|| weight(first.as_ref(), 0).saturating_mul(length + BYTES_IN_A_UNIT))?;
    }
    Ok(all)
}

fn matches<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [subject, pattern] = operands(args)?;
    let (subject, pattern) = (text(subject.as_ref()), as_in_re2(text(pattern.as_ref())));
    let is_folding =
        |group: &str| group.chars().take_while(char::is_ascii_alphabetic).any(|c| c == 'i');
    let folded = match pattern.split("(?").skip(1).any(is_folding) {
        true => pattern.matches(['[', '\\']).count() as u64,
        false => 0,
    };
    let mut why = String::new();
    for size in PATTERN_SIZES {
        pay(|| size / 16 + 16 * pattern.len() as u64 + CASE_FOLDING * folded)?;
        match RegexBuilder::new(&pattern).size_limit(size as usize).build() {
            Ok(regex) => {
                pay(|| subject.len() as u64 * size / 1024)?;
                return Ok(CowVal::owned(CelBool::from(regex.is_match(subject))));
            }
            Err(regex::Error::CompiledTooBig(_)) => why = "the pattern is too large".into(),
            Err(error) => return Err(ExecutionError::function_error("matches", error)),
        }
    }
    Err(ExecutionError::function_error("matches", why))
}

/// CEL's patterns are RE2's, where `\w`, `\d` and `\s` are ASCII only.
fn as_in_re2(pattern: &str) -> String {
    let (mut chars, mut ascii) = (pattern.chars(), String::new());
    while let Some(c) = chars.next() {
        let Some(escaped) = (c == '\\').then(|| chars.next()).flatten() else {
            ascii.push(c);
            continue;
        };
        let not = if escaped.is_ascii_uppercase() { "^" } else { "" };
        ascii += &match escaped.to_ascii_lowercase() {
            'w' => format!("[[:{not}word:]]"),
            'd' => format!("[[:{not}digit:]]"),
            's' => format!("[[:{not}space:]]"),
            _ => format!("\\{escaped}"),
        };
    }
    ascii
}
