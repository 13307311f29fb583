//! What a session is told of the cluster's keys. Under a retired generation, it is told nothing else.

use skerry_objects::Status;
use skerry_protocol::api::{Body, Response};
use skerry_protocol::rotation::ClusterKeys;
use skerry_protocol::{Down, Refusal, Up, capability};

use crate::authority::Authority;
use crate::json::to_bytes;

/// `None` for a message that is not about keys.
pub(super) fn answer(authority: &Authority, message: &Up) -> Option<Down> {
    let Up::AskKeys { held } = message else { return None };
    let keys = authority.public_keys();
    Some(Down::Keys(if *held == ClusterKeys::digest(&keys) { Vec::new() } else { keys }))
}

pub(super) fn answer_retired(authority: &Authority, message: &Up) -> Option<Down> {
    let refusal = |advice: &str| {
        Down::Refused(Refusal::Other(format!("the cluster has retired the keys that {advice}")))
    };
    Some(match message {
        Up::Hello(hello) if hello.capabilities.iter().any(|it| it == capability::TRUST) => {
            Down::Keys(authority.public_keys())
        }
        Up::Hello(_) => refusal("this device pins; upgrade its agent, and it will catch up"),
        Up::Join(_) => refusal("this token pins; make a new one with `skerry token create`"),
        Up::Request { id, .. } => {
            let why =
                "the cluster has retired the keys that this config pins; run `skerry keys refresh`";
            let body = Body::Whole(to_bytes(&Status::new(401, "Unauthorized", why).to_json()));
            Down::Response { id: *id, response: Response { code: 401, warnings: Vec::new(), body } }
        }
        _ => return answer(authority, message),
    })
}
