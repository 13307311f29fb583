use skerry_protocol::Version;
use skerry_protocol::keys::SigningKey;

use super::*;
use crate::fixtures::{image, record, spec, uid};

/// A pod's number, the version of its spec, and the pod that it replaces.
type Listed = (u8, u8, Option<u8>);

fn key(seed: u8) -> SigningKey {
    SigningKey::from_seed(&[seed; 32]).unwrap()
}

fn node() -> NodeName {
    "node".parse().unwrap()
}

fn assignment(epoch: u64, generation: u64, pods: &[Listed]) -> Assignment {
    let pod = |&(number, version, replaces): &Listed| AssignedPod {
        replaces: replaces.map(uid),
        ..record(number, &spec(version))
    };
    let (version, pods) = (Version { epoch, generation }, pods.iter().map(pod).collect());
    Assignment { pods, ..Assignment::empty(node(), version) }
}

fn verified(assignment: &Assignment) -> Verified<Assignment> {
    Verified::new(key(1).sign(assignment), &key(1).verifying(), &node()).unwrap()
}

/// The ledger after these assignments, with a reboot after each. Only version 1 ever gets to run.
fn after(assignments: &[&[Listed]]) -> Ledger {
    assignments.iter().fold(Ledger::default(), |ledger, pods| {
        let documents = pods.iter().map(|pod| encode(&spec(pod.1)));
        let delivery = Delivery {
            assignment: Arc::new(verified(&assignment(1, 1, pods))),
            documents: documents.map(|bytes| (Digest::of(&bytes), bytes.into())).collect(),
        };
        let catalog = ledger.catalog();
        let next = ledger.with(&delivery, |uid| *catalog[&uid].pod.spec == spec(1), |_| true);
        Ledger::from_rows(&next.rows(), &key(1).verifying(), &node())
    })
}

/// Each pod, the version that it runs, and whom it stands in for.
fn running(ledger: &Ledger) -> Vec<Listed> {
    let describe = |(uid, entry): (PodUid, Entry)| {
        let version = (1..9).find(|version| *entry.pod.spec == spec(*version)).unwrap();
        (uid.0[0], version, entry.stands_in_for.map(|heir| heir.0[0]))
    };
    ledger.catalog().into_iter().map(describe).collect()
}

#[test]
fn what_is_kept_for_an_heir() {
    let first: &[Listed] = &[(1, 1, None)];
    let second: &[Listed] = &[(2, 2, Some(1))];
    let third: &[Listed] = &[(3, 3, Some(2))];
    type Row<'a> = (&'a str, &'a [&'a [Listed]], &'a [Listed]);
    let rows: [Row; 9] = [
        ("an unlisted pod goes", &[first, &[(2, 2, None)]], &[(2, 2, None)]),
        ("a predecessor stays", &[first, second], &[(1, 1, Some(2)), (2, 2, None)]),
        ("it goes with its successor", &[first, second, &[]], &[]),
        ("or when it is disowned", &[first, second, &[(2, 2, None)]], &[(2, 2, None)]),
        (
            "a successor that never ran passes it on",
            &[first, second, third, third],
            &[(1, 1, Some(3)), (3, 3, None)],
        ),
        (
            "also when it was listed until then",
            &[first, &[(1, 1, None), (2, 2, Some(1))], third],
            &[(1, 1, Some(3)), (3, 3, None)],
        ),
        ("a rollback lists it again", &[first, second, first], first),
        ("an earlier spec stays", &[first, &[(1, 2, None)], &[(1, 3, None)]], first),
        ("one that never ran does not", &[&[(1, 2, None)], &[(1, 3, None)]], &[(1, 3, None)]),
    ];
    for (name, assignments, expected) in rows {
        assert_eq!(running(&after(assignments)), expected, "{name}");
    }
}

#[test]
fn the_swap_drops_the_predecessor_and_its_documents() {
    let mut ledger = after(&[&[(1, 1, None)], &[(2, 2, Some(1))]]);
    ledger.set_turn(uid(2), Turn::Trial);
    assert_eq!(ledger.documents.len(), 2);
    ledger.set_turn(uid(2), Turn::Settled);
    assert_eq!((running(&ledger), ledger.documents.len()), (vec![(2, 2, None)], 1));
    assert_eq!(ledger.history, [image("app", 2), image("app", 1)]);
}

#[test]
fn rows_that_are_not_whole_or_not_ours_give_no_assignment() {
    let rows = after(&[&[(1, 1, None)]]).rows();
    let read = |rows: &Rows, seed| Ledger::from_rows(rows, &key(seed).verifying(), &node());
    assert_eq!(read(&rows, 1).rows(), rows);
    assert!(read(&rows, 2).assignment.is_none());
    let mut altered = rows.clone();
    altered.insert(record(1, &spec(1)).spec.to_string(), encode(&spec(2)).into());
    assert!(read(&altered, 1).assignment.is_none());
}

#[test]
fn only_a_later_document_for_this_node_counts() {
    let current = verified(&assignment(2, 5, &[]));
    for (epoch, generation, counts) in [(2, 6, true), (3, 0, true), (2, 5, false), (1, 9, false)] {
        assert_eq!(
            verified(&assignment(epoch, generation, &[])).supersedes(Some(&current)),
            counts
        );
    }
    let signed = key(1).sign(&assignment(1, 1, &[]));
    let error = Verified::new(signed, &key(1).verifying(), &"other".parse().unwrap()).unwrap_err();
    assert_eq!(error, Unverified::Misaddressed(node()));
}
