//! Which parcels a node may have made. Each costs the controller a compilation or a compression.

use std::collections::{BTreeMap, BTreeSet};

use skerry_protocol::parcel::{Answer, Form, Offer, Want};
use skerry_protocol::{Digest, Down, Identity};

use crate::gateway::Peer;
use crate::output::Output;

/// Of one image, beside its plain Wasm, until the next housekeeping. An agent asks for one delta and
/// for code, and again after an upgrade.
const MAX_FORMS: usize = 4;

#[derive(Default)]
pub(super) struct Wants(BTreeMap<(Identity, Digest), BTreeSet<Form>>);

impl Wants {
    /// `images` are those of the node's assignment, and `agent` is the one that it is ordered to run.
    pub(super) fn answer(
        &mut self,
        peer: Peer,
        want: Want,
        images: &BTreeSet<Digest>,
        agent: Option<Digest>,
    ) -> Output {
        let is_agent = matches!(want.form, Form::Agent { .. });
        if is_agent && agent != Some(want.image) {
            // It has lost its place in the batch, and is about to hear so. That is no failure.
            return Output::Send(peer, Down::Offer(Offer { want, answer: Answer::Preparing }));
        }
        let why = if !is_agent && !images.contains(&want.image) {
            "no pod of this node has that image"
        } else if want.form == (Form::Wasm { base: None }) || self.has_room(&peer, &want) {
            return Output::Offer(peer, want);
        } else {
            "this node has asked for too many forms of the image"
        };
        Output::Send(peer, Down::Offer(Offer { want, answer: Answer::Unavailable(why.into()) }))
    }

    fn has_room(&mut self, peer: &Peer, want: &Want) -> bool {
        let forms = self.0.entry((peer.identity.clone(), want.image)).or_default();
        forms.contains(&want.form) || (forms.len() < MAX_FORMS && forms.insert(want.form.clone()))
    }
}
