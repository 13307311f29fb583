//! What the controller asks of a device itself: which brokers to use, and which agent to run.
//!
//! A node reports when it is welcomed and whenever its report changes, until the report is seen. The
//! controller answers each with the orders, and sends new orders until a report names them.

use serde::{Deserialize, Serialize};

use crate::enrol::BrokerAccess;
use crate::{Digest, encode};

/// More would make a device that has lost its controller slow to find it.
pub const MAX_BROKERS: usize = 8;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    /// The first that works is used. With none, the device stays where it is.
    pub brokers: Vec<BrokerAccess>,
    pub upgrade: Option<Upgrade>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upgrade {
    /// Of the rollout. A device makes one try for each.
    pub id: u64,
    pub agent: Digest,
    /// For the new agent to run its pods and reconnect.
    pub within_seconds: u32,
    /// For how long it must then stay so.
    pub soak_seconds: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Of the last orders that it has had.
    pub orders: Digest,
    /// Of the list of brokers on its disk.
    pub brokers: Digest,
    /// The broker in use, without a password.
    pub via: String,
    /// The latest rollout that it has taken part in.
    pub upgrade: Option<(u64, Step)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Fetching,
    Compiling,
    /// For the end of pods that a restart would fail, or of a time in which no update may happen.
    Waiting,
    /// The device switches only once this is seen, and the order still stands.
    Trying,
    Done,
    /// The old agent runs.
    Failed(String),
}

impl Step {
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Done | Self::Failed(_))
    }
}

/// Stands for orders, a report or a list of brokers.
pub fn digest(value: &impl Serialize) -> Digest {
    Digest::of(&encode(value))
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProgramError {
    #[error(
        "it is not a Linux program; give the file skerry-agent from inside a release's tarball"
    )]
    NotElf,
    #[error("it is for a processor that Skerry does not run on (ELF machine {0})")]
    Machine(u16),
    #[error("it is cut short; download it again")]
    Truncated,
}

/// What an agent's program is for, as a hello spells it. It must be whole, as far as its header shows.
pub fn architecture_of(program: &[u8]) -> Result<&'static str, ProgramError> {
    let number = |at: usize, bytes: usize| {
        let field = program.get(at..at + bytes).ok_or(ProgramError::Truncated)?;
        Ok(field.iter().rfold(0u64, |sum, byte| sum << 8 | u64::from(*byte)))
    };
    if !program.starts_with(b"\x7fELF") {
        return Err(ProgramError::NotElf);
    }
    // The class, the byte order and the machine, and where the header has the table of sections.
    let (architecture, (table, width), counts) =
        match (number(4, 1)?, number(5, 1)?, number(18, 2)?) {
            (2, 1, 62) => ("amd64", (40, 8), 58),
            (2, 1, 183) => ("arm64", (40, 8), 58),
            (1, 1, 40) => ("arm", (32, 4), 46),
            (.., machine) => return Err(ProgramError::Machine(machine as u16)),
        };
    // Linkers put that table last.
    let end = number(table, width)?.saturating_add(number(counts, 2)? * number(counts + 2, 2)?);
    if end > program.len() as u64 { Err(ProgramError::Truncated) } else { Ok(architecture) }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_program_tells_its_architecture_and_whether_it_is_whole() {
        let mut program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        let own = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        assert_eq!(architecture_of(&program), Ok(&*own));
        for length in [4, 20, 63, program.len() / 2, program.len() - 1] {
            assert_eq!(architecture_of(&program[..length]), Err(ProgramError::Truncated));
        }
        program[18] = 243;
        assert_eq!(architecture_of(&program), Err(ProgramError::Machine(243)));
        assert_eq!(architecture_of(b"\x1f\x8b"), Err(ProgramError::NotElf));
    }
}
