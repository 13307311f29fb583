//! Broker addresses.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::websocket::PATH;

/// Prints without its user and password, so it is safe in a log or an error.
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
}

impl FromStr for BrokerUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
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
        Ok(Self {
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
        }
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
    fn names_what_is_wrong() {
        for (text, problem) in [
            ("host:1883", "no scheme"),
            ("http://host", "\"http\""),
            ("mqtt://host/x", "after its port"),
            ("wss://user:12/34@host", "after its port"),
        ] {
            assert!(text.parse::<BrokerUrl>().unwrap_err().to_string().contains(problem), "{text}");
        }
    }
}
