//! What cosign writes when it signs with a key. Only the signature and what it covers are believed:
//! a bundle's own key, certificate and transparency log entry are not looked at.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use skerry_objects::manifest;
use skerry_protocol::Digest;

use super::Signers;
use crate::json::Json;

const STATEMENT: &str = "application/vnd.in-toto+json";
/// A statement of any other type, such as a scan's report, says nothing of whether to run an image.
const SIGNING: &str = "https://sigstore.dev/cosign/sign/v1";
const SIMPLE_SIGNING: &str = "cosign container image signature";

fn decoded(base64: &str) -> Option<Vec<u8>> {
    STANDARD.decode(base64.replace(char::is_whitespace, "")).ok().filter(|it| !it.is_empty())
}

/// The signature in a file from `cosign sign-blob`: a bundle, new or old, or bare base64.
pub(crate) fn blob_signature(file: &[u8]) -> Option<Vec<u8>> {
    let text = manifest::to_text(file).ok()?;
    let Ok(bundle) = text.parse::<Value>() else { return decoded(&text) };
    let fields = [&bundle["messageSignature"]["signature"], &bundle["base64Signature"]];
    fields.into_iter().find_map(|field| decoded(field.text()))
}

/// Who has signed the manifest with this digest, by a bundle that refers to it.
pub(super) fn bundle_signer(signers: &Signers, bundle: &[u8], manifest: Digest) -> Option<Digest> {
    let bundle: Value = serde_json::from_slice(bundle).ok()?;
    let envelope = Some(&bundle["dsseEnvelope"]).filter(|it| it["payloadType"] == STATEMENT)?;
    let payload = decoded(envelope["payload"].text())?;
    let statement: Value = serde_json::from_slice(&payload).ok()?;
    let names = |subject: &Value| subject["digest"]["sha256"] == manifest.hex();
    if statement["predicateType"] != SIGNING || !statement["subject"].items().iter().any(names) {
        return None;
    }
    // DSSE signs the payload together with its type. A bundle has exactly one signature.
    let head = format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), payload.len());
    let signature = decoded(envelope["signatures"][0]["sig"].text())?;
    signers.who_signed(&[head.as_bytes(), &payload].concat(), &signature)
}

/// The same, by a layer under the `.sig` tag and the signature in its annotation.
pub(super) fn tag_signer(
    signers: &Signers,
    payload: &[u8],
    signature: &str,
    manifest: Digest,
) -> Option<Digest> {
    let claim = &serde_json::from_slice::<Value>(payload).ok()?;
    let claim = Some(&claim["critical"]).filter(|claim| claim["type"] == SIMPLE_SIGNING)?;
    (claim["image"]["docker-manifest-digest"] == manifest.to_string()).then_some(())?;
    signers.who_signed(payload, &decoded(signature)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::images::testing::Signer;

    #[test]
    fn a_signature_counts_only_for_its_own_key_manifest_and_purpose() {
        let (ours, theirs) = (Signer::generate(), Signer::generate());
        let (signers, wanted, other) = (ours.alone(), Digest::of(b"a"), Digest::of(b"b"));
        for (signer, about, is_signing, counts) in [
            (&ours, wanted, true, true),
            (&theirs, wanted, true, false),
            (&ours, other, true, false),
            (&ours, wanted, false, false),
        ] {
            let expected = counts.then(|| ours.id());
            let statement = json!({
                "predicateType": if is_signing { SIGNING } else { "https://spdx.dev/Document" },
                "subject": [{ "digest": { "sha256": about.hex() } }],
            })
            .to_string();
            let signed = format!("DSSEv1 28 {STATEMENT} {} {statement}", statement.len());
            let bundle = json!({ "dsseEnvelope": {
                "payload": STANDARD.encode(statement),
                "payloadType": STATEMENT,
                "signatures": [{ "sig": signer.sign(signed.as_bytes()) }],
            }});
            assert_eq!(bundle_signer(&signers, bundle.to_string().as_bytes(), wanted), expected);

            let claim = json!({ "critical": {
                "type": if is_signing { SIMPLE_SIGNING } else { "other" },
                "image": { "docker-manifest-digest": about.to_string() },
            }})
            .to_string();
            let signature = signer.sign(claim.as_bytes());
            assert_eq!(tag_signer(&signers, claim.as_bytes(), &signature, wanted), expected);
        }
    }

    #[test]
    fn a_blobs_signature_is_found_in_each_form() {
        for file in [
            r#"{"messageSignature":{"signature":"c2ln"}}"#,
            "\u{feff}{\"base64Signature\":\"c2ln\"}\r\n",
            "c2\r\nln\r\n",
        ] {
            assert_eq!(blob_signature(file.as_bytes()).unwrap(), b"sig", "{file}");
        }
        for file in ["", "{}", "[]", "not base64!", "\0asm"] {
            assert_eq!(blob_signature(file.as_bytes()), None, "{file}");
        }
    }
}
