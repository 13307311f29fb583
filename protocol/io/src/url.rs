//! Broker addresses.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::websocket::PATH;

/// Each takes its share of a time-out.
const MAX_ADDRESSES: usize = 8;

/// One URL, or several with commas between. It prints without its user and password, so it is safe in a
/// log or an error.
#[derive(Clone, PartialEq, Eq)]
pub struct BrokerUrl {
    pub tls: bool,
    /// An IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
    /// Of a WebSocket, if the broker is behind one.
    pub path: Option<String>,
    pub login: Option<(String, String)>,
    text: String,
    /// More addresses of the same broker, to try in turn.
    others: Vec<BrokerUrl>,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error(
    "the broker's URL {0}; write it as mqtts://HOST:PORT, wss://HOST:PORT, or mqtt://HOST:PORT without TLS"
)]
pub struct UrlError(String);

impl BrokerUrl {
    /// The whole URL, password included.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// Each of its addresses, alone.
    pub fn each(&self) -> Vec<Self> {
        let text = split(&self.text).swap_remove(0).to_owned();
        let first = Self { text, others: Vec::new(), ..self.clone() };
        [&[first], &self.others[..]].concat()
    }
}

/// At each comma that a scheme follows. A password may have commas too.
fn split(text: &str) -> Vec<&str> {
    let has_scheme = |rest: &str| {
        rest.trim_start()
            .split_once("://")
            .is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphabetic()))
    };
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, _) in text.match_indices(',').filter(|(at, _)| has_scheme(&text[at + 1..])) {
        parts.push(text[start..at].trim());
        start = at + 1;
    }
    parts.push(text[start..].trim());
    parts
}

impl FromStr for BrokerUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let mut all = split(text).into_iter().map(Self::single).collect::<Result<Vec<_>, _>>()?;
        if all.len() > MAX_ADDRESSES {
            return Err(UrlError(format!("has more than {MAX_ADDRESSES} addresses")));
        }
        let text = Vec::from_iter(all.iter().map(Self::expose)).join(",");
        Ok(Self { text, others: all.split_off(1), ..all.swap_remove(0) })
    }
}

impl BrokerUrl {
    fn single(text: &str) -> Result<Self, UrlError> {
        let fail = |problem: &str| UrlError(problem.to_owned());
        if !text.contains("://") {
            return Err(fail("has no scheme"));
        }
        let url = Url::parse(text).map_err(|error| UrlError(format!("is malformed ({error})")))?;
        let (tls, default_port) = match url.scheme() {
            "mqtts" | "ssl" | "tls" => (true, 8883),
            "mqtt" | "tcp" => (false, 1883),
            "wss" => (true, 443),
            "ws" => (false, 80),
            other => return Err(UrlError(format!("has the unknown scheme {other:?}"))),
        };
        let given = Some(url.path()).filter(|path| !matches!(*path, "" | "/"));
        let path = url.scheme().starts_with("ws").then(|| given.unwrap_or(PATH).to_owned());
        // A slash in a password makes a path of the rest.
        let is_stray = |given: &str| path.is_none() || given.contains('@');
        if given.is_some_and(is_stray) || url.query().is_some() || url.fragment().is_some() {
            return Err(fail(
                "has something after its port (percent-encode / ? and # in a password)",
            ));
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty())
            .then(|| (decode(url.username()), decode(url.password().unwrap_or_default())));
        let host = url.host_str().ok_or_else(|| fail("has no host"))?.to_owned();
        if host.contains(',') {
            return Err(fail("has a comma with no scheme after it"));
        }
        Ok(Self {
            others: Vec::new(),
            tls,
            host,
            port: url.port().unwrap_or(default_port),
            path,
            login,
            text: url.into(),
        })
    }
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { host, port, .. }, secure) = (self, if self.tls { "s" } else { "" });
        match &self.path {
            Some(path) => write!(f, "ws{secure}://{host}:{port}{path}"),
            None => write!(f, "mqtt{secure}://{host}:{port}"),
        }?;
        self.others.iter().try_for_each(|other| write!(f, ",{other}"))
    }
}

impl fmt::Debug for BrokerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_login_and_never_prints_it() {
        let url: BrokerUrl = "mqtts://pi:p%40ss@[::1]".parse().unwrap();
        assert_eq!(url.login, Some(("pi".into(), "p@ss".into())));
        assert_eq!(format!("{url} {url:?}"), "mqtts://[::1]:8883 mqtts://[::1]:8883");
        assert_eq!(url.expose().parse(), Ok(url));
        let shown = |text: &str| text.parse::<BrokerUrl>().unwrap().to_string();
        assert_eq!(["wss://u:p@a", "ws://a/b"].map(shown), ["wss://a:443/mqtt", "ws://a:80/b"]);
    }

    #[test]
    fn takes_several_addresses() {
        let url: BrokerUrl = "mqtts://u:p,q@a, wss://b".parse().unwrap();
        assert_eq!(url.to_string(), "mqtts://a:8883,wss://b:443/mqtt");
        assert_eq!(url.each(), ["mqtts://u:p,q@a", "wss://b"].map(|it| it.parse().unwrap()));
        assert_eq!(url.expose().parse(), Ok(url));
    }

    #[test]
    fn names_what_is_wrong() {
        for (text, problem) in [
            ("host:1883", "no scheme"),
            ("mqtt://a,b", "a comma"),
            ("http://host", "\"http\""),
            ("mqtt://host/x", "after its port"),
            ("wss://user:12/34@host", "after its port"),
        ] {
            assert!(text.parse::<BrokerUrl>().unwrap_err().to_string().contains(problem), "{text}");
        }
    }
}
