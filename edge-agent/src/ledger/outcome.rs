//! What is stored of a pod's run, so that nothing which has had its turn runs again after a reboot.

use serde::{Deserialize, Serialize};
use skerry_protocol::status::{Cause, Phase, Termination};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// Those that have ended for good, by their place in the spec. One that may run only once is
    /// put down as [`interrupted`] before it starts, since a power cut gives no warning.
    pub(crate) containers: Vec<(usize, Termination)>,
    /// Present once the whole pod has ended.
    pub(crate) verdict: Option<Verdict>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub(crate) phase: Phase,
    pub(crate) cause: Option<Cause>,
}

impl Outcome {
    pub(crate) fn has_begun(&self) -> bool {
        !self.containers.is_empty()
    }
}

/// The code and the reason are those of a Linux container that a reboot has cut short.
pub(crate) fn interrupted() -> Termination {
    let cause = Cause::new("Unknown", "the device or its agent restarted");
    Termination { exit_code: 255, cause, span: None }
}
