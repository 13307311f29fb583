//! Requests to delete: one object, a collection, or a pod by eviction.

use serde_json::{Value, json};
use skerry_objects::finalizers::{FOREGROUND, ORPHAN};
use skerry_objects::{Kind, Resource, Schema, Status};
use skerry_protocol::api::Request;

use super::options::DeleteOptions;
use super::read::{self, Selection};
use super::save::Call;
use super::{Reply, body};
use crate::json::{Json, to_bytes};
use crate::state::remove::{Propagation, delete_object, drop_finalizer};
use crate::store::Key;
use crate::{access, disruption, scheduler};

impl Call<'_> {
    pub(super) fn delete(
        &mut self,
        schema: &Schema,
        key: &Key,
        request: &Request,
    ) -> Result<Reply, Status> {
        let options = DeleteOptions::of(request)?;
        let object = self.delete_one(schema, key, &options)?;
        let stays = self.state.store.row(&key.row())?.is_some();
        if stays || matches!(key.kind, Kind::Pod | Kind::Service | Kind::ServiceAccount) {
            return Ok(Reply::json(200, &object));
        }
        let mut details = json!({ "name": *key.name, "kind": key.kind.plural(), "uid": object["metadata"]["uid"] });
        details.set("group", Some(key.kind.group()).filter(|group| !group.is_empty()).into());
        Ok(Reply::json(200, &success("details", details)))
    }

    /// All or nothing. The reply lists as many of the objects as fit one page.
    pub(super) fn delete_all(
        &mut self,
        selection: &Selection,
        request: &Request,
    ) -> Result<Reply, Status> {
        let (options, schema) = (DeleteOptions::of(request)?, selection.resource.schema());
        let all = self.state.view.all(selection.scope.kind).map(|(key, _)| key);
        let keys: Vec<Key> = all.filter(|key| selection.may_match(key)).cloned().collect();
        let (mut items, mut bytes) = (Vec::new(), 0);
        for key in keys {
            if self.state.store.row(&key.row())?.is_some_and(|object| selection.matches(&object)) {
                let object = to_bytes(&self.delete_one(&schema, &key, &options)?);
                bytes += object.len();
                items.extend(Some(object).filter(|_| bytes <= read::PAGE_BYTES));
            }
        }
        let metadata = json!({ "resourceVersion": self.state.store.revision().to_string() });
        Ok(read::list_of(&selection.resource, &metadata, &items))
    }

    /// A deletion that the pod's disruption budget may refuse.
    pub(super) fn evict(&mut self, key: &Key, request: &Request) -> Result<Reply, Status> {
        let eviction = body(request)?;
        if eviction["metadata"]["name"] != *key.name {
            return Err(Status::bad_request("name in URL does not match name in Eviction object"));
        }
        let options = DeleteOptions::parse(&eviction["deleteOptions"])?;
        disruption::check_eviction(self.state, key)?;
        self.delete_one(&Resource::from(Kind::Pod).schema(), key, &options)?;
        disruption::mark(self.state, key, "EvictionByEvictionAPI", "Eviction API: evicting")?;
        Ok(Reply::json(201, &success("code", 201.into())))
    }

    fn delete_one(
        &mut self,
        schema: &Schema,
        key: &Key,
        options: &DeleteOptions,
    ) -> Result<Value, Status> {
        self.dry_run |= options.dry_run;
        if *key == Key::cluster(Kind::Namespace, "default") {
            let why = "namespaces \"default\" is forbidden: this namespace may not be deleted";
            return Err(Status::forbidden(why).about(key.kind, &key.name));
        }
        if scheduler::is_system_class(key) {
            let why = format!("{}: a system class may not be deleted", access::is_forbidden(key));
            return Err(Status::forbidden(why).about(key.kind, &key.name));
        }
        let old = self.require(schema, key)?;
        for (field, wanted) in &options.preconditions {
            let found = old["metadata"][field].text();
            if found != wanted {
                let why = format!(
                    "the {field} in the precondition ({wanted}) is not the object's ({found})"
                );
                return Err(Status::unfulfilled(key.kind, &key.name, &why));
            }
        }
        self.review(key, "", Some(&old), None)?;
        if options.propagation == Some(Propagation::Background) {
            // What the request says outranks what the object's finalizers would.
            self.state.edit(key, |object| {
                [ORPHAN, FOREGROUND].into_iter().for_each(|name| drop_finalizer(object, name));
            })?;
        }
        let propagation = options.propagation.unwrap_or(Propagation::Background);
        let mut object = delete_object(self.state, key, options.grace, propagation)?;
        schema.present(&mut object);
        Ok(object)
    }
}

fn success(field: &str, value: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", field: value })
}
