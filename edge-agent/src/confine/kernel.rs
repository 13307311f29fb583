//! Landlock itself.

use super::{Reach, Unconfined};

#[cfg(target_os = "linux")]
pub(super) fn restrict(reach: &Reach) -> Result<(), Unconfined> {
    use landlock::{
        ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr,
        RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, path_beneath_rules,
    };

    // Later ones also govern Unix sockets, which the journal, systemd and resolvers listen on.
    const KNOWN: ABI = ABI::V6;
    let all = AccessFs::from_all(KNOWN);
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let own = all & !(AccessFs::Execute | AccessFs::MakeChar | AccessFs::MakeBlock);

    // The first version forbids every move from one directory to another.
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = ruleset.handle_access(AccessFs::Refer).map_err(|_| Unconfined::Unsupported)?;
    let apply = || -> Result<_, RulesetError> {
        let ruleset = ruleset.set_compatibility(CompatLevel::BestEffort);
        let mut ruleset = ruleset.handle_access(all)?.scope(Scope::Signal)?;
        if !reach.tcp {
            ruleset = ruleset.handle_access(AccessNet::from_all(KNOWN))?;
        }
        ruleset
            .create()?
            .add_rules(path_beneath_rules(&reach.read, read))?
            .add_rules(path_beneath_rules(&reach.run, read | AccessFs::Execute))?
            .add_rules(path_beneath_rules(&reach.adjust, AccessFs::WriteFile | AccessFs::Truncate))?
            .add_rules(path_beneath_rules(
                &reach.devices,
                AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev,
            ))?
            .add_rules(path_beneath_rules(&reach.own, own))?
            .restrict_self()
    };
    match apply().map_err(std::io::Error::other)?.ruleset {
        RulesetStatus::NotEnforced => Err(Unconfined::Unsupported),
        RulesetStatus::FullyEnforced | RulesetStatus::PartiallyEnforced => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn restrict(_: &Reach) -> Result<(), Unconfined> {
    Err(Unconfined::Unsupported)
}
