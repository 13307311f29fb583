//! Keeps a user's repeated request from being carried out twice.

use std::collections::BTreeMap;

use skerry_protocol::api::{Body, Response};
use skerry_protocol::stream::StreamId;

/// Requests of one session that may run at once. More are ignored until they are sent again.
const MAX_RUNNING: usize = 64;
/// Answers that are kept in case they were lost, by number and by size.
const KEEP_ANSWERS: usize = 64;
const KEEP_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Run,
    Repeat(Response),
    Ignore,
}

#[derive(Default)]
pub(super) struct Calls {
    /// `None` while it runs.
    recent: BTreeMap<StreamId, Option<Response>>,
    /// The highest id whose answer is no longer kept. Ids rise, so none up to it is new.
    forgotten: Option<StreamId>,
}

impl Calls {
    pub(super) fn admit(&mut self, id: StreamId) -> Admission {
        match self.recent.get(&id) {
            Some(Some(response)) => Admission::Repeat(response.clone()),
            None if Some(id) > self.forgotten
                && self.recent.values().filter(|it| it.is_none()).count() < MAX_RUNNING =>
            {
                self.recent.insert(id, None);
                Admission::Run
            }
            _ => Admission::Ignore,
        }
    }

    pub(super) fn finish(&mut self, id: StreamId, response: Response) {
        self.recent.insert(id, Some(response));
        let size = |response: &Response| {
            if let Body::Whole(body) = &response.body { body.len() } else { 0 }
        };
        let mut bytes = 0;
        let answers =
            self.recent.iter().rev().filter_map(|(id, response)| Some((*id, response.as_ref()?)));
        let cut = answers.enumerate().find(|(newer, (_, response))| {
            bytes += size(response);
            *newer >= KEEP_ANSWERS || (*newer > 0 && bytes > KEEP_BYTES)
        });
        if let Some((_, (cut, _))) = cut {
            self.recent.retain(|id, response| *id > cut || response.is_none());
            self.forgotten = self.forgotten.max(Some(cut));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_never_runs_twice() {
        let mut calls = Calls::default();
        let response = Response { code: 201, warnings: vec![], body: Body::Whole("made".into()) };
        for id in (0..200).map(StreamId) {
            assert_eq!(calls.admit(id), Admission::Run);
            assert_eq!(calls.admit(id), Admission::Ignore);
            calls.finish(id, response.clone());
            assert_eq!(calls.admit(id), Admission::Repeat(response.clone()));
        }
        assert_eq!(calls.admit(StreamId(0)), Admission::Ignore);
        assert_eq!(calls.recent.len(), KEEP_ANSWERS);
    }
}
