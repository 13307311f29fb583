//! Server-side apply: a manager states the fields that it cares about, and comes to own them.

use serde_json::Value;

use super::layout::Layout;
use super::set::FieldSet;
use super::{Entry, Ledger, Operation, Writer, keep_ownable, walk};
use crate::annotations::LAST_APPLIED;
use crate::patch::note_applied;
use crate::problem::MAX_PROBLEMS;
use crate::{Problem, Schema, Status, printable};

pub const APPLY_PATCH: &str = "application/apply-patch+yaml";

/// The manager that may take over from `kubectl apply` without `--server-side`.
const KUBECTL: &str = "kubectl";
/// Every write compares each manager's fields with the others'.
const MAX_MANAGERS: usize = 256;

/// The object with the manifest merged in, which has yet to be admitted, and its owners.
/// The manifest has been checked by [`Schema::decode`], but is as it was sent, nulls and all.
pub fn apply(
    schema: &Schema,
    writer: Writer,
    live: Option<&Value>,
    manifest: &Value,
    force: bool,
) -> Result<(Value, Ledger), Status> {
    let layout = Layout::of(schema);
    let mut ledger = live.map(Ledger::of).unwrap_or_default();
    if let Some(live) = live.filter(|_| ledger.0.is_empty()) {
        let earlier = Writer { manager: "before-first-apply", ..writer };
        ledger.update(schema, earlier, None, live);
    }
    let blank = layout.blank();
    let live = live.unwrap_or(&blank);

    let mut own = Entry::new(schema, writer, Operation::Apply);
    own.fields = walk::stated(layout, manifest).map_err(|step| {
        Status::bad_request(format!("a list has two entries for {}", printable(&step[2..])))
    })?;
    let last = ledger.take(&own);
    if ledger.0.len() >= MAX_MANAGERS {
        let why = format!("an object may have at most {MAX_MANAGERS} field managers");
        return Err(Status::new(413, "RequestEntityTooLarge", why));
    }
    let mut owned = own.fields.clone();
    ledger.0.iter().for_each(|entry| owned.add(&entry.fields));
    keep_ownable(schema, writer, &mut own.fields);

    let mut merged = walk::merge(layout, live, manifest);
    walk::prune(layout, &mut merged, &last, &owned);
    let mut difference = walk::compare(layout, live, &merged);
    keep_ownable(schema, writer, &mut difference.changed);

    let last_applied = live["metadata"]["annotations"][LAST_APPLIED].as_str();
    let last_applied = last_applied.filter(|_| writer.manager == KUBECTL);
    if !force {
        let mut contested = difference.changed.clone();
        contested.subtract(
            &last_applied.and_then(|it| still_as_applied(layout, it, live)).unwrap_or_default(),
        );
        refuse_conflicts(&ledger, &contested)?;
    }
    for entry in &mut ledger.0 {
        entry.fields.subtract(&difference.changed);
        entry.fields.subtract(&difference.removed);
    }
    ledger.0.push(own);
    // This keeps the way back to client-side apply open.
    if last_applied.is_some() && writer.subresource.is_empty() {
        note_applied(&mut merged, manifest);
    }
    Ok((merged, ledger))
}

/// The fields of the last client-side apply that nobody has changed since.
fn still_as_applied(layout: Layout, record: &str, live: &Value) -> Option<FieldSet> {
    let applied: Value = serde_json::from_str(record).ok()?;
    let mut fields = walk::stated(layout, &applied).ok()?;
    let since = walk::compare(layout, &applied, live);
    fields.subtract(&since.changed);
    fields.subtract(&since.removed);
    Some(fields)
}

fn refuse_conflicts(others: &Ledger, changed: &FieldSet) -> Result<(), Status> {
    let (mut causes, mut groups) = (Vec::new(), Vec::new());
    for entry in &others.0 {
        let mut paths = Vec::new();
        entry.fields.common(changed).spell("", MAX_PROBLEMS - causes.len(), &mut paths);
        if paths.is_empty() {
            continue;
        }
        let mut who = format!("{:?}", entry.manager);
        if !entry.subresource.is_empty() {
            who += &format!(" with subresource {:?}", entry.subresource);
        }
        if entry.operation == Operation::Update {
            who += &format!(" using {}", entry.api_version);
        }
        groups.push(format!("conflicts with {who}:\n- {}", paths.join("\n- ")));
        causes.extend(
            paths.into_iter().map(|path| Problem::new(path, format!("conflict with {who}"))),
        );
    }
    let message = match &causes[..] {
        [] => return Ok(()),
        [only] => format!("Apply failed with 1 conflict: {}: {}", only.message, only.field),
        all => format!("Apply failed with {} conflicts: {}", all.len(), groups.join("\n")),
    };
    Err(Status { causes, ..Status::new(409, "Conflict", message) })
}
