//! What `image:` can name, and the Image object that a pushed name is stored as.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::names;
use crate::text::quoted;

/// The longest repository, host included, and the longest tag that registries take.
const MAX_NAME_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

/// `[registry/]name[:tag][@sha256:hex]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageRef {
    /// The first part, when it has a dot or a port or is `localhost`.
    pub registry: Option<String>,
    pub name: String,
    pub tag: Option<String>,
    /// With its `sha256:` prefix.
    pub digest: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid image name {}: {why}", quoted(.text))]
pub struct ImageRefError {
    text: String,
    pub(crate) why: &'static str,
}

impl ImageRef {
    pub fn parse(text: &str) -> Result<Self, ImageRefError> {
        let (rest, digest) =
            text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
        let (repository, tag) = match rest.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag)),
            _ => (rest, None),
        };
        let (registry, name) = match repository.split_once('/') {
            Some((host, name)) if host.contains(['.', ':']) || host == "localhost" => {
                (Some(host), name)
            }
            _ => (None, repository),
        };
        let why = if text.contains("://") {
            "leave out the scheme, as in registry.example.com/app:1"
        } else if repository.len() > MAX_NAME_BYTES {
            "the name must be no more than 255 characters"
        } else if !registry.is_none_or(is_host) {
            "the registry must be a host with an optional port"
        } else if !name.split('/').all(is_name_part) {
            "the name must consist of lower case letters and digits, joined by '.', '_', '-' or '/', as in hello:1"
        } else if !tag.is_none_or(is_tag) {
            "the tag must be 1 to 128 letters, digits, '_', '.' and '-', and not start with '.' or '-'"
        } else if let Some(Err(why)) = digest.map(digest_rule) {
            why
        } else {
            let owned = |part: Option<&str>| part.map(str::to_owned);
            return Ok(Self {
                registry: owned(registry),
                name: name.into(),
                tag: owned(tag),
                digest: owned(digest),
            });
        };
        Err(ImageRefError { text: text.into(), why })
    }

    /// The name of the Image object. It has `+` for `/`, which cannot be in a path's segment.
    pub fn object_name(&self) -> String {
        let tag = Some(self.tag.as_deref().unwrap_or("latest").to_owned());
        Self { tag, digest: None, ..self.clone() }.to_string().replace('/', "+")
    }

    /// The inverse of [`Self::object_name`].
    pub fn from_object_name(name: &str) -> Result<Self, ImageRefError> {
        Self::parse(&name.replace('+', "/"))
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.registry.iter().try_for_each(|registry| write!(f, "{registry}/"))?;
        f.write_str(&self.name)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

/// Whether `image:` names a file on the user's machine and not an image.
pub fn is_file_path(image: &str) -> bool {
    let on_a_registry = || ImageRef::parse(image).is_ok_and(|image| image.registry.is_some());
    ["./", "../", "/", "~/"].iter().any(|start| image.starts_with(start))
        || image.contains('\\')
        || (image.to_ascii_lowercase().ends_with(".wasm")
            && !image.contains(':')
            && !on_a_registry())
}

pub(crate) fn digest_rule(digest: &str) -> Result<(), &'static str> {
    match digest.strip_prefix("sha256:") {
        Some(hex) if hex.len() == 64 && hex.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f')) => {
            Ok(())
        }
        _ => Err("a digest is sha256: and 64 lower case hexadecimal digits"),
    }
}

fn is_host(registry: &str) -> bool {
    let host = match registry.rsplit_once(':') {
        Some((host, port)) if !port.starts_with('+') && port.parse::<u16>().is_ok() => host,
        _ => registry,
    };
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => names::dns_subdomain(&host.to_ascii_lowercase()).is_ok(),
    }
}

fn is_name_part(part: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let joins = |run: &str| matches!(run, "." | "_" | "__") || run.chars().all(|c| c == '-');
    part.starts_with(plain) && part.ends_with(plain) && part.split(plain).all(joins)
}

fn is_tag(tag: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= MAX_TAG_BYTES
        && tag.starts_with(plain)
        && tag.chars().all(|c| plain(c) || c == '.' || c == '-')
}

/// An object of the kind Image: a name for the Wasm file with this digest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename = "Image", rename_all = "camelCase", default)]
pub struct ImageObject {
    pub api_version: String,
    pub kind: String,
    pub metadata: ObjectMeta,
    pub spec: ImageSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct ImageSpec {
    pub digest: String,
    /// In bytes.
    pub size: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_is_a_registry() {
        let pinned = format!("team/app@sha256:{}", "a".repeat(64));
        for (text, registry, object_name) in [
            ("hello", None, "hello:latest"),
            ("nginx:1.14.2", None, "nginx:1.14.2"),
            (&pinned, None, "team+app:latest"),
            ("localhost/app", Some("localhost"), "localhost+app:latest"),
            ("depot:5000/a/b:V1", Some("depot:5000"), "depot:5000+a+b:V1"),
            ("[::1]:5000/a", Some("[::1]:5000"), "[::1]:5000+a:latest"),
        ] {
            let image = ImageRef::parse(text).unwrap();
            assert_eq!(
                (image.registry.as_deref(), image.object_name().as_str()),
                (registry, object_name)
            );
            assert_eq!(image.to_string(), text);
            assert_eq!(ImageRef::from_object_name(object_name).unwrap().object_name(), object_name);
        }
    }

    #[test]
    fn refuses_malformed_names() {
        for text in [
            "",
            "Hello",
            "a:",
            "a b",
            "a//b",
            "a..b",
            "a@sha256:12",
            "http://a.example/b",
            "../a",
            "a+b",
        ] {
            assert!(ImageRef::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn tells_files_from_names() {
        for path in ["./x.wasm", "../x", "/x", "x.wasm", "build/x.wasm", r"C:\x.wasm"] {
            assert!(is_file_path(path), "{path}");
        }
        for name in ["x", "x.wasm:1", "registry.example.com/x.wasm"] {
            assert!(!is_file_path(name), "{name}");
        }
    }
}
