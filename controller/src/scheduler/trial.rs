//! A node as it would be without some of its pods.

use super::filters;
use super::subject::{Candidate, Resident, Subject};
use crate::view::Usage;

/// Dropping it leaves the subject as it was.
pub(super) struct Trial<'s, 'a> {
    subject: &'s mut Subject<'a>,
    node: Candidate<'a>,
    usage: Usage,
    absent: Vec<Resident<'a>>,
}

impl<'s, 'a> Trial<'s, 'a> {
    /// It starts without the room that the pod itself holds there as a nominee.
    pub(super) fn new(subject: &'s mut Subject<'a>, node: Candidate<'a>) -> Self {
        let mut usage = node.usage.clone();
        if subject.own.pod.node() == Some(node.name) {
            usage.set(subject.own.pod, false);
        }
        Self { subject, node, usage, absent: Vec::new() }
    }

    /// For a pod of [`Resident::on`] this node.
    pub(super) fn remove(&mut self, other: Resident<'a>) {
        self.usage.set(other.pod, false);
        self.subject.count(other, false);
        self.absent.push(other);
    }

    pub(super) fn restore(&mut self, other: Resident<'a>) {
        self.absent.retain(|it| it.pod.uid != other.pod.uid);
        self.usage.set(other.pod, true);
        self.subject.count(other, true);
    }

    pub(super) fn fits(&self) -> bool {
        filters::objection(self.subject, &Candidate { usage: &self.usage, ..self.node }).is_none()
    }
}

impl Drop for Trial<'_, '_> {
    fn drop(&mut self) {
        self.absent.drain(..).for_each(|other| self.subject.count(other, true));
    }
}
