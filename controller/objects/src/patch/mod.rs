//! Kubernetes' three kinds of patch, and the merge behind `apply`.

mod lists;
mod strategic;
mod three_way;

use json_patch::PatchOperation;
use serde::Deserialize;
use serde_json::Value;

pub use self::lists::strategy;
pub(crate) use self::three_way::note_applied;
pub use self::three_way::{SET_BY_SERVER, three_way};
use crate::manifest::{MAX_BYTES, MAX_DEPTH, MAX_VALUES, Size};
use crate::{Kind, Status};

/// Kubernetes' limit on one JSON patch.
const MAX_OPERATIONS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchType {
    /// RFC 6902: a list of operations.
    Json,
    /// RFC 7386: mappings merge, null deletes, lists are replaced.
    Merge,
    /// Like `Merge`, but lists such as `containers` merge by a key.
    Strategic,
}

impl PatchType {
    pub fn from_content_type(content_type: &str) -> Option<Self> {
        let media_type = content_type.split(';').next()?.trim();
        [Self::Json, Self::Merge, Self::Strategic]
            .into_iter()
            .find(|kind| kind.content_type().eq_ignore_ascii_case(media_type))
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json-patch+json",
            Self::Merge => "application/merge-patch+json",
            Self::Strategic => "application/strategic-merge-patch+json",
        }
    }
}

/// The patched object, which has yet to be admitted.
pub fn apply(
    kind: Kind,
    patch_type: PatchType,
    current: &Value,
    patch: &Value,
) -> Result<Value, Status> {
    let mut object = current.clone();
    match patch_type {
        PatchType::Json => operations(kind, &mut object, patch)?,
        _ if !patch.is_object() => {
            return Err(Status::bad_request(
                "a merge patch must be an object; a list of operations is a JSON patch",
            ));
        }
        PatchType::Strategic if kind.is_custom() => {
            let why = "a custom resource takes a JSON patch, a merge patch or an apply patch";
            return Err(Status::new(415, "UnsupportedMediaType", why));
        }
        PatchType::Merge => json_patch::merge(&mut object, patch),
        PatchType::Strategic => object = strategic::merge(kind.shape(), object, patch)?,
    }
    if object.is_object() {
        Ok(object)
    } else {
        Err(Status::new(422, "Invalid", "the patch does not leave an object"))
    }
}

fn operations(kind: Kind, object: &mut Value, patch: &Value) -> Result<(), Status> {
    let too_large = |message: String| Status::new(413, "RequestEntityTooLarge", message);
    let operations = Vec::<PatchOperation>::deserialize(patch).map_err(|error| {
        // The error can quote the patch.
        let why = if kind == Kind::Secret { String::new() } else { format!(": {error}") };
        Status::bad_request(format!("a JSON patch must be a list of operations{why}"))
    })?;
    if operations.len() > MAX_OPERATIONS {
        return Err(too_large(format!(
            "a JSON patch may have at most {MAX_OPERATIONS} operations"
        )));
    }
    // Each copy can double the object, and each move can deepen it, so they are measured first.
    let (mut values, mut bytes) = (0, 0);
    for (index, operation) in operations.iter().enumerate() {
        let placed = match operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Copy(copy) => object.pointer(copy.from.as_str()),
            PatchOperation::Move(relocate) => object.pointer(relocate.from.as_str()),
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        let size = placed.map(Size::of).unwrap_or_default();
        values += size.values;
        bytes += size.bytes;
        if values > MAX_VALUES
            || bytes > MAX_BYTES
            || size.depth + operation.path().count() > MAX_DEPTH
        {
            let limits =
                format!("{MAX_VALUES} values, {} MiB or {MAX_DEPTH} levels", MAX_BYTES >> 20);
            return Err(too_large(format!("the JSON patch adds more than the limit of {limits}")));
        }
        json_patch::patch_unsafe(object, std::slice::from_ref(operation)).map_err(|error| {
            let path = crate::text::quoted(operation.path().as_str());
            Status::new(
                422,
                "Invalid",
                format!("operation {index} of the JSON patch failed at {path}: {}", error.kind),
            )
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
