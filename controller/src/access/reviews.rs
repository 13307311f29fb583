//! Objects that are posted and answered, and never stored: reviews, and requests for a token.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};
use skerry_protocol::api::{Method, Request};

use super::action::{Action, Resource, Target};
use super::rule::Rule;
use super::{Caller, Index, tokens};
use crate::authority::Authority;
use crate::json::Json;
use crate::state::State;
use crate::store::Key;

const AUTHORIZATION: &str = "authorization.k8s.io";
const AUTHENTICATION: &str = "authentication.k8s.io";

pub(crate) enum Question {
    OwnAccess,
    OwnRules,
    Access,
    AccessIn(String),
    OwnIdentity,
    TokenHolder,
    NewToken(Key),
}

impl Question {
    pub(crate) fn of(request: &Request) -> Option<Self> {
        let parts: Vec<&str> = request.path.trim_matches('/').split('/').collect();
        let question = match parts[..] {
            ["apis", AUTHORIZATION, "v1", "selfsubjectaccessreviews"] => Self::OwnAccess,
            ["apis", AUTHORIZATION, "v1", "selfsubjectrulesreviews"] => Self::OwnRules,
            ["apis", AUTHORIZATION, "v1", "subjectaccessreviews"] => Self::Access,
            ["apis", AUTHORIZATION, "v1", "namespaces", namespace, "localsubjectaccessreviews"] => {
                Self::AccessIn(namespace.to_owned())
            }
            ["apis", AUTHENTICATION, "v1", "selfsubjectreviews"] => Self::OwnIdentity,
            ["apis", AUTHENTICATION, "v1", "tokenreviews"] => Self::TokenHolder,
            ["api", "v1", "namespaces", namespace, "serviceaccounts", name, "token"] => {
                Self::NewToken(Key::new(Kind::ServiceAccount, namespace, name))
            }
            _ => return None,
        };
        (request.method == Method::Post).then_some(question)
    }

    fn kind(&self) -> (&'static str, &'static str) {
        match self {
            Self::OwnAccess => (AUTHORIZATION, "SelfSubjectAccessReview"),
            Self::OwnRules => (AUTHORIZATION, "SelfSubjectRulesReview"),
            Self::Access => (AUTHORIZATION, "SubjectAccessReview"),
            Self::AccessIn(_) => (AUTHORIZATION, "LocalSubjectAccessReview"),
            Self::OwnIdentity => (AUTHENTICATION, "SelfSubjectReview"),
            Self::TokenHolder => (AUTHENTICATION, "TokenReview"),
            Self::NewToken(_) => (AUTHENTICATION, "TokenRequest"),
        }
    }

    /// The object as it was asked, with its status.
    pub(crate) fn answer(
        &self,
        state: &State,
        authority: &Authority,
        caller: &Caller,
        asked: &Value,
    ) -> Result<Value, Status> {
        let ((group, kind), index, spec) = (self.kind(), &state.view.access, &asked["spec"]);
        if !asked.is_object() || !["", kind].contains(&asked["kind"].text()) {
            return Err(Status::bad_request(format!("the body must be a {kind}")));
        }
        let mut answer =
            json!({ "apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {} });
        answer.set("spec", spec.clone());
        answer["status"] = match self {
            Self::OwnAccess => access(index, caller, spec)?,
            Self::Access => access(index, &subject(spec)?, spec)?,
            Self::AccessIn(namespace) if spec["resourceAttributes"]["namespace"] == **namespace => {
                access(index, &subject(spec)?, spec)?
            }
            Self::AccessIn(_) => {
                let why = "spec.resourceAttributes.namespace must be the namespace of the review";
                return Err(Status::bad_request(why));
            }
            Self::OwnRules => rules(index, caller, spec["namespace"].text())?,
            Self::OwnIdentity => json!({ "userInfo": caller.to_json() }),
            Self::TokenHolder => holder(state, authority, spec),
            Self::NewToken(account) => {
                return tokens::issue(state, authority, account, &mut answer).map(|()| answer);
            }
        };
        Ok(answer)
    }
}

fn invalid(why: &str) -> Status {
    Status::new(422, "Invalid", format!("the review is invalid: {why}"))
}

fn subject(spec: &Value) -> Result<Caller, Status> {
    let groups = Vec::from_iter(spec["groups"].items().iter().map(|it| it.text().to_owned()));
    match spec["user"].text() {
        "" if groups.is_empty() => Err(invalid("at least one of user or groups must be specified")),
        name => Ok(Caller { name: name.to_owned(), groups, ..Caller::default() }),
    }
}

fn access(index: &Index, caller: &Caller, spec: &Value) -> Result<Value, Status> {
    let action = match (&spec["resourceAttributes"], &spec["nonResourceAttributes"]) {
        (it @ Value::Object(_), Value::Null) => {
            let [group, plural, subresource, namespace, name] =
                ["group", "resource", "subresource", "namespace", "name"].map(|key| it[key].text());
            Resource { group, plural, subresource, namespace, name }.to(it["verb"].text())
        }
        (Value::Null, it @ Value::Object(_)) => {
            Action { verb: it["verb"].text(), target: Target::Path(it["path"].text()) }
        }
        _ => {
            let why =
                "exactly one of nonResourceAttributes or resourceAttributes must be specified";
            return Err(invalid(why));
        }
    };
    Ok(json!({ "allowed": index.allows(caller, &action) }))
}

fn rules(index: &Index, caller: &Caller, namespace: &str) -> Result<Value, Status> {
    if namespace.is_empty() {
        return Err(Status::bad_request("no namespace on request"));
    }
    let everything = Rule::everything();
    let inborn = everything.iter().filter(|_| caller.is_master());
    // A binding within a namespace gives no paths.
    let resources = index.rules(caller, namespace).filter(|rule| !rule.is_about_paths());
    let held = BTreeSet::from_iter(inborn.chain(resources).chain(index.rules(caller, "")));
    let (paths, resources): (Vec<&Rule>, Vec<_>) = held.iter().partition(|it| it.is_about_paths());
    Ok(json!({ "resourceRules": resources, "nonResourceRules": paths, "incomplete": false }))
}

fn holder(state: &State, authority: &Authority, spec: &Value) -> Value {
    let mut audiences = tokens::audiences(spec);
    let claims = tokens::open(spec["token"].text(), authority);
    match claims.and_then(|claims| Ok((claims.holder(state, &audiences)?, claims))) {
        Ok((holder, claims)) => {
            audiences.retain(|audience| claims.audiences.iter().any(|given| given == audience));
            json!({ "authenticated": true, "user": holder.to_json(), "audiences": audiences })
        }
        Err(why) => json!({ "user": {}, "error": why }),
    }
}
