//! What a path names.

use skerry_objects::{Catalog, Kind, Status};
use skerry_protocol::Digest;

use crate::store::Key;

pub(crate) const APPLY_PATH: &str = "/apis/skerry.dev/v1/apply";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Route {
    Collection(Scope),
    Object(Key),
    Part(Key, Part),
    /// A path in some other group, which [`Route::resolve`] looks up.
    Custom,
    Apply,
    Blob(Digest),
    Backup,
    /// What would change if a restored store were resumed.
    Preview,
    Resume,
}

/// A subresource that needs no device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Status,
    Scale,
    Eviction,
}

/// The objects of a kind, in one namespace or everywhere.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Scope {
    pub kind: Kind,
    pub namespace: Option<String>,
}

impl Scope {
    pub(crate) fn holds(&self, key: &Key) -> bool {
        key.kind == self.kind
            && self.namespace.as_deref().is_none_or(|namespace| namespace == &*key.namespace)
    }
}

impl Route {
    pub(crate) fn parse(path: &str) -> Result<Self, Status> {
        let custom = || {
            let group = path.strip_prefix("/apis/")?.split('/').next()?;
            Kind::ALL.iter().all(|kind| kind.group() != group).then_some(Self::Custom)
        };
        Self::find(&Catalog::default(), path).or_else(custom).ok_or_else(Status::unknown_route)
    }

    /// The route with a custom kind in place of [`Route::Custom`].
    pub(crate) fn resolve(self, catalog: &Catalog, path: &str) -> Result<Self, Status> {
        if self == Self::Custom {
            Self::find(catalog, path).ok_or_else(Status::unknown_route)
        } else {
            Ok(self)
        }
    }

    fn find(catalog: &Catalog, path: &str) -> Option<Self> {
        let parts: Vec<&str> = path.strip_prefix('/')?.trim_end_matches('/').split('/').collect();
        let (api_version, rest) = match &parts[..] {
            _ if parts.contains(&"") => return None,
            ["apis", "skerry.dev", "v1", "apply"] => return Some(Self::Apply),
            ["apis", "skerry.dev", "v1", "backup"] => return Some(Self::Backup),
            ["apis", "skerry.dev", "v1", "restore", "preview"] => return Some(Self::Preview),
            ["apis", "skerry.dev", "v1", "restore", "resume"] => return Some(Self::Resume),
            ["apis", "skerry.dev", "v1", "blobs", digest] => {
                return digest.parse().ok().map(Self::Blob);
            }
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (namespace, plural, rest) = match rest {
            ["namespaces", _, "status"] if api_version == "v1" => (None, rest[0], &rest[1..]),
            ["namespaces", namespace, plural, rest @ ..] => (Some(*namespace), *plural, rest),
            [plural, rest @ ..] => (None, *plural, rest),
            [] => return None,
        };
        let resource = catalog.at(&api_version, plural)?;
        let kind = Some(resource.kind).filter(|kind| kind.namespaced() || namespace.is_none())?;
        let scope = Scope { kind, namespace: namespace.map(str::to_owned) };
        let key = |name| {
            (kind.namespaced() == namespace.is_some())
                .then(|| Key::new(kind, namespace.unwrap_or_default(), name))
        };
        match rest {
            [] => Some(Self::Collection(scope)),
            [name] => key(name).map(Self::Object),
            [name, "status"] if resource.has_status() => Some(Self::Part(key(name)?, Part::Status)),
            [name, "scale"] if resource.has_scale() => Some(Self::Part(key(name)?, Part::Scale)),
            [name, "eviction"] if kind == Kind::Pod => Some(Self::Part(key(name)?, Part::Eviction)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_is_found_at_its_own_path() {
        for &kind in Kind::ALL {
            let namespace = kind.namespaced().then_some("shop");
            assert_eq!(
                Route::parse(&kind.path(namespace, Some("x"))).ok(),
                Some(Route::Object(Key::new(kind, "shop", "x")))
            );
            assert_eq!(
                Route::parse(&kind.path(None, None)).ok(),
                Some(Route::Collection(Scope { kind, namespace: None }))
            );
        }
    }

    #[test]
    fn near_misses_are_not_found() {
        for path in [
            "",
            "/api/v1",
            "/api/v1/pods/x",
            "/api/v1/deployments",
            "/api/v1/namespaces/a/nodes",
            "/api/v1/namespaces//pods",
            "/api/v1/namespaces/a/secrets/x/log",
            "/apis/skerry.dev/v1/blobs/../store",
        ] {
            assert_eq!(Route::parse(path).ok(), None, "{path}");
        }
    }
}
