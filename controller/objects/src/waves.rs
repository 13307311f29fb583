//! What a manifest says about the waves in which a new version goes out.

use std::fmt;
use std::time::Duration;

use serde_json::Value;
use skerry_protocol::Digest;

use crate::annotations::{ROLLOUT, WAVE_MAX_FAILURES, WAVE_SOAK, WAVES};
use crate::disconnection::whole_seconds;
use crate::selector::LabelSelector;
use crate::text::quoted;

/// The condition of a workload that tells of its waves, and two of its reasons.
pub const CONDITION: &str = "Waves";
pub const FAILED: &str = "WaveFailed";
pub const AWAITS_APPROVAL: &str = "AwaitingApproval";
/// The condition of a workload without waves, while devices put its update off or have taken it back.
pub const INCOMPLETE: &str = "UpdateIncomplete";

const APPROVE: &str = "approve";
const MAX_WAVES: usize = 20;
const DEFAULT_SOAK: Duration = Duration::from_secs(60);
const MAX_SOAK_SECONDS: i64 = 30 * 24 * 3600;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Waves {
    /// The last one is for all that are left.
    pub waves: Vec<Wave>,
    pub soak: Duration,
    pub max_failures: Share,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wave {
    pub reach: Reach,
    pub needs_approval: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reach {
    /// So many have the version then, with those of the earlier waves.
    Until(Share),
    Labelled(LabelSelector),
    Rest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Share {
    Count(u32),
    Percent(u32),
}

impl Share {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let number = |digits: &str| digits.trim().parse().ok().filter(|_| !digits.contains('+'));
        let share = match text.trim().strip_suffix('%') {
            Some(digits) => number(digits).filter(|it| *it <= 100).map(Self::Percent),
            None => number(text).map(Self::Count),
        };
        share.ok_or("must be a count, such as 2, or a percentage up to 100%")
    }

    /// In hundredths.
    pub fn of(self, all: usize) -> usize {
        match self {
            Self::Count(count) => (count as usize).saturating_mul(100),
            Self::Percent(percent) => all.saturating_mul(percent as usize),
        }
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Until(Share::Count(count)) => write!(f, "{count}"),
            Self::Until(Share::Percent(percent)) => write!(f, "{percent}%"),
            Self::Labelled(selector) => write!(f, "{selector}"),
            Self::Rest => f.write_str("the rest"),
        }
    }
}

impl Waves {
    /// Of a stored workload. `None` if it has none.
    pub fn of(workload: &Value) -> Option<Self> {
        let given = |name| workload["metadata"]["annotations"][name].as_str();
        Some(Self {
            waves: parse(given(WAVES)?).ok()?,
            soak: given(WAVE_SOAK).map_or(Ok(DEFAULT_SOAK), soak).ok()?,
            max_failures: given(WAVE_MAX_FAILURES)
                .map_or(Ok(Share::Count(0)), Share::parse)
                .ok()?,
        })
    }
}

/// Names a Deployment's template, also before there is a ReplicaSet for it.
pub fn version(template: &Value) -> String {
    Digest::of(template.to_string().as_bytes()).hex()[..10].to_owned()
}

fn record(workload: &Value) -> Option<Value> {
    serde_json::from_str(workload["metadata"]["annotations"][ROLLOUT].as_str()?).ok()
}

/// After a failed wave, the version that runs instead: a [`version`], or a DaemonSet's revision hash.
pub fn undone_to(workload: &Value) -> Option<String> {
    let record = record(workload).filter(|it| it["phase"].get("Failed").is_some())?;
    record["stable"].as_str().map(str::to_owned)
}

/// The value of the annotation that approves the wave which waits, if one does.
pub fn approval(workload: &Value) -> Option<String> {
    let record = record(workload)?;
    let (target, at) = (record["target"].as_str()?, record["wave"].as_u64()?);
    let wave = Waves::of(workload)?.waves.into_iter().nth(at.try_into().ok()?)?;
    (record["phase"] == "Due" && wave.needs_approval).then(|| format!("{target}-{}", at + 1))
}

pub(crate) fn soak(text: &str) -> Result<Duration, &'static str> {
    let seconds = whole_seconds(text, 0..=MAX_SOAK_SECONDS);
    let why = "must be a time of up to 720h with its unit, such as 90s, 10m or 24h";
    seconds.map(|seconds| Duration::from_secs(seconds.into())).ok_or(why)
}

/// Reads a list such as `1, 10%, approve, ring=early`.
pub(crate) fn parse(text: &str) -> Result<Vec<Wave>, String> {
    let mut depth = 0u32;
    let ends_a_word = |c| {
        depth = (depth + u32::from(c == '(')).saturating_sub((c == ')').into());
        matches!(c, ',' | '\n') && depth == 0
    };
    let (mut waves, mut needs_approval) = (Vec::<Wave>::new(), false);
    for word in text.split(ends_a_word).map(str::trim).filter(|word| !word.is_empty()) {
        let refusal = |why: &dyn fmt::Display| format!("the wave {}: {why}", quoted(word));
        if waves.last().is_some_and(|it| it.reach == Reach::Rest) {
            return Err(refusal(&"it follows 100%, which leaves nothing for it"));
        } else if waves.len() == MAX_WAVES {
            return Err(format!("may list at most {MAX_WAVES} waves"));
        } else if word == APPROVE {
            needs_approval = true;
            continue;
        }
        let reach = reach(word).map_err(|why| refusal(&why))?;
        if waves.iter().any(|earlier| covers(&earlier.reach, &reach)) {
            return Err(refusal(
                &"it must reach more than the waves before it, whose devices it includes",
            ));
        }
        waves.push(Wave { reach, needs_approval: std::mem::take(&mut needs_approval) });
    }
    if waves.is_empty() && !needs_approval {
        return Err("must list waves, such as \"1, 10%\"".into());
    }
    if waves.last().is_none_or(|it| it.reach != Reach::Rest) {
        waves.push(Wave { reach: Reach::Rest, needs_approval });
    }
    Ok(waves)
}

fn reach(word: &str) -> Result<Reach, String> {
    // A bare word would be a valid selector, and so hide a slip in `approve`.
    if word.contains(['=', '(']) {
        return LabelSelector::parse(word).map(Reach::Labelled).map_err(|why| why.to_string());
    }
    match Share::parse(word) {
        Ok(Share::Percent(100)) => Ok(Reach::Rest),
        Ok(Share::Count(0) | Share::Percent(0)) | Err(_) => Err(format!(
            "write a count from 1, a percentage, a node label such as ring=early, or the word {APPROVE}"
        )),
        Ok(share) => Ok(Reach::Until(share)),
    }
}

fn covers(earlier: &Reach, later: &Reach) -> bool {
    match (earlier, later) {
        (Reach::Until(Share::Count(a)), Reach::Until(Share::Count(b)))
        | (Reach::Until(Share::Percent(a)), Reach::Until(Share::Percent(b))) => a >= b,
        _ => earlier == later,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists() {
        let shown = |text| {
            let word =
                |it: &Wave| format!("{}{}", if it.needs_approval { "?" } else { "" }, it.reach);
            parse(text).map(|waves| Vec::from_iter(waves.iter().map(word)).join("|"))
        };
        for (text, expected) in [
            ("1, 10%", "1|10%|the rest"),
            (" 1 ,approve,\t100 % ,", "1|?the rest"),
            ("ring=a\r\nzone in (b, c)\napprove\n", "ring=a|zone in (b,c)|?the rest"),
            ("approve", "?the rest"),
        ] {
            assert_eq!(shown(text).as_deref(), Ok(expected));
        }
        for (text, why) in [
            ("", "must list"),
            ("1, aprove", "\"aprove\": write a count"),
            ("0", "from 1"),
            ("101%", "a percentage"),
            ("10%, 5%", "must reach more"),
            ("100%, approve", "follows 100%"),
            ("a b=c", "\"a b=c\""),
        ] {
            assert!(
                shown(text).is_err_and(|error| error.contains(why)),
                "{text}: {:?}",
                shown(text)
            );
        }
    }
}
