//! What a request asks for, in the form that rules are matched against. Pure.

use http::header::HOST;
use http::uri::Authority;
use http::{Request, Version};
use percent_encoding::percent_decode_str;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Target {
    /// As the client wrote it. Only HTTP/1.0 may have none.
    pub(super) authority: Option<Authority>,
    /// In lower case, without a port or a final dot.
    pub(super) host: String,
    /// Decoded and with single slashes, so that no spelling of a path escapes its rule.
    pub(super) path: String,
}

impl Target {
    /// The error is for the client.
    pub(super) fn of<B>(request: &Request<B>) -> Result<Self, &'static str> {
        let authority = authority(request)?;
        let host = authority.as_ref().map_or("", Authority::host);
        let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        Ok(Self { authority, host, path: path(request.uri().path())? })
    }
}

fn authority<B>(request: &Request<B>) -> Result<Option<Authority>, &'static str> {
    const INVALID: &str = "the request's host is not valid";
    let mut headers = request.headers().get_all(HOST).iter();
    // A whole URL in the request line overrules the header.
    let authority = match (request.uri().authority(), headers.next(), headers.next()) {
        (_, _, Some(_)) => return Err("the request has more than one Host header"),
        (Some(authority), ..) => authority.clone(),
        (None, Some(header), _) => Authority::try_from(header.as_bytes()).map_err(|_| INVALID)?,
        (None, None, _) if request.version() == Version::HTTP_10 => return Ok(None),
        (None, None, _) => return Err("the request has no Host header"),
    };
    if authority.as_str().contains('@') { Err(INVALID) } else { Ok(Some(authority)) }
}

fn path(raw: &str) -> Result<String, &'static str> {
    let decoded = percent_decode_str(raw).decode_utf8_lossy();
    // A backend that resolved `/public/../private` would serve what no rule leads to.
    if decoded.split(['/', '\\']).any(|segment| matches!(segment, "." | "..")) {
        return Err("the request's path has a . or .. segment");
    }
    let mut path: Vec<char> = decoded.chars().collect();
    path.dedup_by(|next, last| (*next, *last) == ('/', '/'));
    Ok(path.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(uri: &str, hosts: &[&str]) -> Result<String, &'static str> {
        let request = hosts.iter().fold(Request::get(uri), |it, host| it.header(HOST, *host));
        Target::of(&request.body(()).unwrap()).map(|it| format!("{} {}", it.host, it.path))
    }

    #[test]
    fn every_spelling_comes_to_the_same() {
        for (uri, host) in [
            ("/a/b", "shop.test"),
            ("/a/b?to=/../c", "Shop.Test.:8080"),
            ("//%61///b", "shop.test"),
            ("http://shop.test/a%2Fb", "other.test"),
        ] {
            assert_eq!(target(uri, &[host]).unwrap(), "shop.test /a/b", "{uri} at {host}");
        }
        assert_eq!(target("/..a/.b/", &["[::1]:80"]).unwrap(), "[::1] /..a/.b/");
    }

    #[test]
    fn what_a_backend_might_read_otherwise_is_refused() {
        for (uri, hosts, why) in [
            ("/a/../b", &["a"][..], "segment"),
            ("/a/%2e%2E%2fb", &["a"], "segment"),
            ("/a/..%5cb", &["a"], "segment"),
            ("/", &[], "no Host"),
            ("/", &["a", "b"], "more than one"),
            ("/", &["a/b"], "not valid"),
            ("/", &["a@b"], "not valid"),
        ] {
            assert!(target(uri, hosts).unwrap_err().contains(why), "{uri} at {hosts:?}");
        }
    }
}
