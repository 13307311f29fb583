//! Decides what each pod should be doing. Pure, and a function of the present state only.

pub(crate) mod gates;
pub(crate) mod lease;
pub(crate) mod standby;
pub(crate) mod survey;
pub(crate) mod updates;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use skerry_protocol::PodUid;
use skerry_protocol::pod::Transport;

/// What only one pod of a node can have at a time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Claims {
    /// With its namespace. A StatefulSet's pod that was deleted by force may still be stopping.
    pub(crate) name: String,
    pub(crate) ip: Ipv4Addr,
    pub(crate) host_ports: Vec<(Transport, u16)>,
    pub(crate) devices: Vec<String>,
    /// The pod whose place it has. After an undo, that one waits until it has gone.
    pub(crate) place_of: Option<PodUid>,
}

/// The state of all of a pod's images, which is that of the one furthest from ready.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    Absent,
    /// They are being looked for on the disk, which takes a moment.
    Loading,
    Ready,
}

#[derive(Debug, Clone)]
pub(crate) struct Desired {
    pub(crate) uid: PodUid,
    pub(crate) claims: Claims,
    pub(crate) images: Readiness,
    /// It has ended for good.
    pub(crate) finished: bool,
    /// It may not run, whatever the other pods do.
    pub(crate) barred: Option<Hold>,
    /// The listed pod that replaces it.
    pub(crate) heir: Option<PodUid>,
}

/// A pod that runs, or has not finished stopping.
#[derive(Debug, Clone)]
pub(crate) struct Active {
    pub(crate) uid: PodUid,
    pub(crate) claims: Claims,
    /// As when it was last desired.
    pub(crate) heir: Option<PodUid>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    Run,
    Wait(Hold),
    /// Stop, and stay listed.
    Replaced,
    /// Never run again, and keep the logs.
    Finished,
    /// Stop, and then be forgotten.
    Remove,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hold {
    Images,
    /// It could start, and the controller says not yet.
    Gate,
    Lease,
    /// It is an update, and none may happen now.
    Update,
    RolledBack,
    Predecessor,
    Address(Ipv4Addr),
    HostPort(u16),
    Device,
}

/// A goal for every pod that is desired or active.
pub(crate) fn plan(desired: &[Desired], active: &[Active]) -> BTreeMap<PodUid, Goal> {
    let by_uid: BTreeMap<PodUid, &Desired> = desired.iter().map(|pod| (pod.uid, pod)).collect();
    let mut goals: BTreeMap<_, _> = active.iter().map(|pod| (pod.uid, Goal::Remove)).collect();
    // Pods that this plan starts hold their claims against the ones after them.
    let mut holders = active.to_vec();
    for pod in desired {
        let is_active = goals.contains_key(&pod.uid);
        let heir = pod.heir.and_then(|heir| by_uid.get(&heir));
        let heir = heir.map(|heir| match heir.barred {
            Some(Hold::RolledBack) => Readiness::Absent,
            _ if heir.finished => Readiness::Ready,
            Some(Hold::Update) => Readiness::Absent,
            _ => heir.images,
        });
        let goal = match (heir, pod.images) {
            _ if pod.finished => Goal::Finished,
            (Some(Readiness::Ready), _) => Goal::Replaced,
            (_, Readiness::Absent | Readiness::Loading) => Goal::Wait(Hold::Images),
            _ if let Some(hold) = pod.barred => Goal::Wait(hold),
            _ if is_active => Goal::Run,
            // After a reboot the heir may turn out to be ready, and this must not run even briefly.
            (Some(Readiness::Loading), _) => Goal::Wait(Hold::Images),
            _ => holders
                .iter()
                .find_map(|holder| holds_up(holder, pod))
                .map_or(Goal::Run, Goal::Wait),
        };
        if goal == Goal::Run && !is_active {
            holders.push(Active { uid: pod.uid, claims: pod.claims.clone(), heir: pod.heir });
        }
        goals.insert(pod.uid, goal);
    }
    goals
}

fn holds_up(holder: &Active, pod: &Desired) -> Option<Hold> {
    let is_kin = holder.heir == Some(pod.uid) || pod.heir == Some(holder.uid);
    if is_kin || holder.claims.place_of == Some(pod.uid) || holder.claims.name == pod.claims.name {
        return Some(Hold::Predecessor);
    }
    if holder.claims.ip == pod.claims.ip {
        return Some(Hold::Address(pod.claims.ip));
    }
    if pod.claims.devices.iter().any(|device| holder.claims.devices.contains(device)) {
        return Some(Hold::Device);
    }
    let shared = pod.claims.host_ports.iter().find(|port| holder.claims.host_ports.contains(port));
    shared.map(|(_, port)| Hold::HostPort(*port))
}

#[cfg(test)]
mod tests {
    use super::Goal::*;
    use super::Readiness::*;
    use super::*;
    use crate::fixtures::uid;

    fn pod(number: u8, images: Readiness) -> Desired {
        let (name, ip) = (number.to_string(), [240, 0, 0, number].into());
        let claims =
            Claims { name, ip, host_ports: Vec::new(), devices: Vec::new(), place_of: None };
        Desired { uid: uid(number), claims, images, finished: false, barred: None, heir: None }
    }

    fn active(pod: &Desired) -> Active {
        Active { uid: pod.uid, claims: pod.claims.clone(), heir: pod.heir }
    }

    #[test]
    fn goals() {
        let (one, old) = (pod(1, Ready), Desired { heir: Some(uid(2)), ..pod(1, Ready) });
        let done = |pod| Desired { finished: true, ..pod };
        let (mut same_ip, mut namesake) = (pod(2, Ready), pod(2, Ready));
        (same_ip.claims.ip, namesake.claims.name) = (one.claims.ip, one.claims.name.clone());
        let on_port = |number, transport| {
            let mut pod = pod(number, Ready);
            pod.claims.host_ports.push((transport, 8080));
            pod
        };
        let (tcp, other_tcp) = (on_port(1, Transport::Tcp), on_port(2, Transport::Tcp));
        let barred = |hold, pod| Desired { barred: Some(hold), ..pod };
        let images = Wait(Hold::Images);
        type Row<'a> = (&'a str, &'a [&'a Desired], &'a [&'a Desired], &'a [Goal]);
        let mut undone = pod(2, Ready);
        undone.claims.place_of = Some(uid(1));
        let [mut reader, mut other_reader] = [1, 2].map(|number| pod(number, Ready));
        (reader.claims.devices, other_reader.claims.devices) = (vec!["a".into()], vec!["a".into()]);
        let rows: [Row; 22] = [
            (
                "a device is free once its pod has stopped",
                &[&other_reader],
                &[&reader],
                &[Remove, Wait(Hold::Device)],
            ),
            (
                "an undo waits for the successor to stop",
                &[&one],
                &[&undone],
                &[Wait(Hold::Predecessor), Remove],
            ),
            ("a gated pod gets its images", &[&barred(Hold::Gate, pod(1, Absent))], &[], &[images]),
            (
                "and then waits, holding nothing",
                &[&barred(Hold::Gate, tcp.clone()), &other_tcp],
                &[],
                &[Wait(Hold::Gate), Run],
            ),
            (
                "a lapsed lease stops a pod",
                &[&barred(Hold::Lease, one.clone())],
                &[&one],
                &[Wait(Hold::Lease)],
            ),
            (
                "a predecessor too",
                &[&barred(Hold::Lease, old.clone()), &pod(2, Absent)],
                &[&old],
                &[Wait(Hold::Lease), images],
            ),
            ("a pod starts once it has its images", &[&one, &pod(2, Absent)], &[], &[Run, images]),
            ("a running pod is left alone", &[&one], &[&one], &[Run]),
            ("an unlisted pod is removed", &[], &[&one], &[Remove]),
            ("a finished pod never runs", &[&done(pod(1, Absent))], &[], &[Finished]),
            (
                "the old runs while the new downloads",
                &[&old, &pod(2, Absent)],
                &[&old],
                &[Run, images],
            ),
            ("also after a reboot", &[&old, &pod(2, Absent)], &[], &[Run, images]),
            (
                "but not while the new may be cached",
                &[&old, &pod(2, Loading)],
                &[],
                &[images, images],
            ),
            ("which does not stop it", &[&old, &pod(2, Loading)], &[&old], &[Run, images]),
            (
                "the old stops first",
                &[&old, &pod(2, Ready)],
                &[&old],
                &[Replaced, Wait(Hold::Predecessor)],
            ),
            ("listed or not", &[&pod(2, Ready)], &[&old], &[Remove, Wait(Hold::Predecessor)]),
            ("then the new starts", &[&old, &pod(2, Ready)], &[], &[Replaced, Run]),
            (
                "an heir that ended has replaced it",
                &[&old, &done(pod(2, Absent))],
                &[],
                &[Replaced, Finished],
            ),
            (
                "an address is free once its pod has stopped",
                &[&same_ip],
                &[&one],
                &[Remove, Wait(Hold::Address(one.claims.ip))],
            ),
            ("and so is a name", &[&namesake], &[&one], &[Remove, Wait(Hold::Predecessor)]),
            (
                "a host port goes to one pod",
                &[&tcp, &other_tcp],
                &[],
                &[Run, Wait(Hold::HostPort(8080))],
            ),
            ("of each transport", &[&on_port(2, Transport::Udp)], &[&tcp], &[Remove, Run]),
        ];
        for (name, desired, running, expected) in rows {
            let desired: Vec<_> = desired.iter().copied().cloned().collect();
            let running: Vec<_> = running.iter().map(|pod| active(pod)).collect();
            assert_eq!(
                plan(&desired, &running).into_values().collect::<Vec<_>>(),
                expected,
                "{name}"
            );
        }
    }
}
