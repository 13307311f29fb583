//! What a request asks to do, in the terms that roles use.

use skerry_objects::Status;
use skerry_protocol::api::{Method, Request};

use super::Caller;
use crate::store::Key;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Action<'a> {
    pub verb: &'a str,
    pub target: Target<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target<'a> {
    Resource(Resource<'a>),
    Path(&'a str),
}

/// What is absent is empty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Resource<'a> {
    pub group: &'a str,
    pub plural: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Resource<'a> {
    pub(super) fn of(key: &'a Key) -> Self {
        let (group, plural) = (key.kind.group(), key.kind.plural());
        Self { group, plural, subresource: "", namespace: &key.namespace, name: &key.name }
    }

    pub(super) fn to(self, verb: &'a str) -> Action<'a> {
        Action { verb, target: Target::Resource(self) }
    }

    fn is_forbidden(&self) -> String {
        let Self { group, plural, name, .. } = self;
        let group = if group.is_empty() { String::new() } else { format!(".{group}") };
        let name = if name.is_empty() { String::new() } else { format!(" {name:?}") };
        format!("{plural}{group}{name} is forbidden")
    }
}

/// How Kubernetes begins the refusal of a write.
pub(crate) fn is_forbidden(key: &Key) -> String {
    Resource::of(key).is_forbidden()
}

impl<'a> Action<'a> {
    /// It is read from the path alone, so a route that is added later starts out closed.
    pub(crate) fn of(request: &'a Request) -> Result<Self, Status> {
        let missing = Status::unknown_route;
        let path = request.path.strip_prefix('/').ok_or_else(missing)?.trim_end_matches('/');
        let parts: Vec<&str> = path.split('/').collect();
        let (action, tail) = match &parts[..] {
            // It is all the nodes, in short.
            ["apis", "skerry.dev", "v1", "fleet"] if request.method == Method::Get => {
                (Resource { plural: "nodes", ..Resource::default() }.to("list"), 0)
            }
            ["api", _, rest @ ..] if !rest.is_empty() => Self::on_resource(request, "", rest),
            ["apis", group, _, rest @ ..] if !rest.is_empty() => {
                Self::on_resource(request, group, rest)
            }
            _ => (Self { verb: method(request.method), target: Target::Path(&request.path) }, 0),
        };
        // Whatever serves the request could read such a path as another.
        let is_odd = |part: &&str| matches!(*part, "" | "." | "..");
        if !path.is_empty() && parts[..parts.len() - tail].iter().any(is_odd) {
            return Err(missing());
        }
        Ok(action)
    }

    /// With the number of segments after the subresource, which are a proxy's to read.
    fn on_resource(request: &'a Request, group: &'a str, parts: &[&'a str]) -> (Self, usize) {
        let (namespace, parts) = match parts {
            ["namespaces", name] | ["namespaces", name, "status" | "finalize", ..] => {
                (*name, parts)
            }
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", parts),
        };
        let [plural, mut name, subresource] =
            [0, 1, 2].map(|at| parts.get(at).copied().unwrap_or_default());
        let verb = match request.method {
            // A WebSocket opens with a GET, and reading must not be enough to get into a pod.
            _ if matches!(subresource, "exec" | "attach" | "portforward") => "create",
            // It holds the cluster's keys, which a role that reads everything must not give.
            _ if (group, plural) == ("skerry.dev", "backup") => "export",
            Method::Get if name.is_empty() => {
                name = selected_name(request).filter(|_| group != "metrics.k8s.io").unwrap_or("");
                if request.flag("watch") { "watch" } else { "list" }
            }
            Method::Get if subresource.is_empty() && request.flag("watch") => "watch",
            Method::Get => "get",
            Method::Post => "create",
            Method::Put => "update",
            Method::Patch => "patch",
            Method::Delete if name.is_empty() => "deletecollection",
            Method::Delete => "delete",
        };
        let resource = Resource { group, plural, subresource, namespace, name };
        (resource.to(verb), parts.len().saturating_sub(3))
    }

    pub(super) fn namespace(&self) -> &'a str {
        if let Target::Resource(resource) = self.target { resource.namespace } else { "" }
    }

    pub(super) fn refusal(&self, caller: &Caller) -> Status {
        let cannot = format!("User {:?} cannot {}", caller.name, self.verb);
        Status::forbidden(match self.target {
            Target::Path(path) => format!("forbidden: {cannot} path {path:?}"),
            Target::Resource(it) => {
                let resource = [it.plural, it.subresource].join("/");
                let scope = match it.namespace {
                    "" => "at the cluster scope".to_owned(),
                    namespace => format!("in the namespace {namespace:?}"),
                };
                let (start, resource) = (it.is_forbidden(), resource.trim_end_matches('/'));
                format!(
                    "{start}: {cannot} resource {resource:?} in API group {:?} {scope}",
                    it.group
                )
            }
        })
    }
}

fn method(method: Method) -> &'static str {
    match method {
        Method::Get => "get",
        Method::Post => "post",
        Method::Put => "put",
        Method::Patch => "patch",
        Method::Delete => "delete",
    }
}

/// A list of one name is about that object, which is how clients watch one.
fn selected_name(request: &Request) -> Option<&str> {
    let selector = request.param("fieldSelector").filter(|it| !it.contains(['\\', ' ']))?;
    let name = selector.split(',').find_map(|term| term.strip_prefix("metadata.name="))?;
    Some(name.strip_prefix('=').unwrap_or(name)).filter(|name| *name == name.trim())
}

#[cfg(test)]
mod tests {
    use super::*;
    use Method::{Delete, Get, Post};

    fn read(method: Method, target: &str) -> Result<String, u16> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut request = Request::new(method, path);
        for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            request = request.with_param(name, value);
        }
        let Action { verb, target } = Action::of(&request).map_err(|status| status.code)?;
        Ok(match target {
            Target::Path(path) => format!("{verb} {path}"),
            Target::Resource(Resource { group, plural, subresource, namespace, name }) => {
                format!("{verb} {group}|{plural}|{subresource}|{namespace}|{name}")
            }
        })
    }

    #[test]
    fn a_request_is_read_as_kubernetes_reads_it() {
        for (method, target, want) in [
            (Get, "/", "get /"),
            (Get, "/apis/apps/v1", "get /apis/apps/v1"),
            (Post, "/metrics", "post /metrics"),
            (Get, "/api/v1/namespaces", "list |namespaces|||"),
            (Delete, "/api/v1/namespaces/a", "delete |namespaces||a|a"),
            (Get, "/api/v1/namespaces/a/status", "get |namespaces|status|a|a"),
            (Delete, "/api/v1/namespaces/a/pods/", "deletecollection |pods||a|"),
            (Get, "/api/v1/pods?watch=1&fieldSelector=metadata.name==p", "watch |pods|||p"),
            (Get, "/api/v1/pods?fieldSelector=metadata.name!=p", "list |pods|||"),
            (Get, r"/api/v1/pods?fieldSelector=a!=\,metadata.name=p", "list |pods|||"),
            (Get, "/api/v1/namespaces/a/pods/p/exec", "create |pods|exec|a|p"),
            (Get, "/api/v1/namespaces/a/pods/p:80/proxy//x/..", "get |pods|proxy|a|p:80"),
            (
                Get,
                "/apis/apps/v1/namespaces/a/deployments/d/scale",
                "get apps|deployments|scale|a|d",
            ),
            (Get, "/apis/skerry.dev/v1/fleet?fieldSelector=metadata.name=a", "list |nodes|||"),
            (Get, "/apis/skerry.dev/v1/backup", "export skerry.dev|backup|||"),
        ] {
            assert_eq!(read(method, target).as_deref(), Ok(want), "{target}");
        }
    }

    #[test]
    fn a_path_that_could_be_read_two_ways_is_not_found() {
        for path in ["", "//api/v1/secrets", "/api/v1/namespaces//secrets", "/openapi/../metrics"] {
            assert_eq!(read(Get, path), Err(404), "{path}");
        }
    }
}
