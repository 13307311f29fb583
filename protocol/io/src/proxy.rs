//! An HTTP proxy, and how to have it open a connection.

use std::str::FromStr;
use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use url::Url;

/// Of the head of its answer.
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 64;

/// Prints without its user and password.
#[derive(Clone, PartialEq, Eq)]
pub struct HttpProxy {
    /// `HOST:PORT`.
    address: String,
    authorization: Option<String>,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("the proxy's URL {0}; write it as http://HOST:PORT, or http://USER:PASSWORD@HOST:PORT")]
pub struct ProxyUrlError(&'static str);

#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error("cannot be reached: {0}")]
    Io(#[from] io::Error),
    #[error("does not answer as an HTTP proxy")]
    Malformed,
    #[error("refuses with 407: check the user and password in its URL")]
    Login,
    #[error("refuses the connection with {code} {reason}")]
    Refused { code: u16, reason: String },
}

impl HttpProxy {
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The value of the header `Proxy-Authorization`.
    pub fn authorization(&self) -> Option<&str> {
        self.authorization.as_deref()
    }

    /// `stream` leads to the proxy, and on return to `host`. An IPv6 address has its brackets.
    pub async fn tunnel(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        host: &str,
        port: u16,
    ) -> Result<(), ProxyError> {
        let login = self.authorization().map(|it| format!("Proxy-Authorization: {it}\r\n"));
        let (to, login) = (format!("{host}:{port}"), login.unwrap_or_default());
        stream
            .write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{login}\r\n").as_bytes())
            .await?;
        // A byte at a time, since what follows the head is not ours.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
            match stream.read_u8().await {
                Ok(byte) if head.len() < MAX_HEAD_BYTES => head.push(byte),
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                    return Err(error.into());
                }
                _ => return Err(ProxyError::Malformed),
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut answer = httparse::Response::new(&mut headers);
        match answer.parse(&head).ok().and(answer.code).ok_or(ProxyError::Malformed)? {
            200..300 => Ok(()),
            407 => Err(ProxyError::Login),
            code => {
                let reason = answer.reason.unwrap_or_default().chars().take(80);
                Err(ProxyError::Refused {
                    code,
                    reason: reason.filter(|c| !c.is_control()).collect(),
                })
            }
        }
    }
}

impl FromStr for HttpProxy {
    type Err = ProxyUrlError;

    fn from_str(text: &str) -> Result<Self, ProxyUrlError> {
        let text = text.trim();
        let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let url = Url::parse(&whole)
            .ok()
            .filter(|url| url.path() == "/" && url.query().is_none() && url.fragment().is_none());
        let url =
            url.ok_or(ProxyUrlError("is malformed (percent-encode / ? and # in a password)"))?;
        let host = url.host_str().filter(|_| url.scheme() == "http");
        let host = host.ok_or(ProxyUrlError("must start with http://"))?;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
        Ok(Self {
            address: format!("{host}:{}", url.port().unwrap_or(80)),
            authorization: (!url.username().is_empty()).then(|| format!("Basic {login}")),
        })
    }
}

impl fmt::Display for HttpProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy at {}", self.address)
    }
}

impl fmt::Debug for HttpProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_login_and_never_prints_it() {
        let proxy: HttpProxy = "http://a%5Cb:p%40ss@Proxy.example:3128/".parse().unwrap();
        assert_eq!(
            proxy.authorization(),
            Some(&*format!("Basic {}", STANDARD.encode(r"a\b:p@ss")))
        );
        assert_eq!(format!("{proxy:?}"), "the proxy at proxy.example:3128");
        assert_eq!("[::1]:8080".parse::<HttpProxy>().unwrap().address(), "[::1]:8080");
        for bad in ["https://u:secret@a", "socks5://u:secret@a:1", "http://u:secret/@a", ""] {
            assert!(!bad.parse::<HttpProxy>().unwrap_err().to_string().contains("secret"));
        }
    }

    #[tokio::test]
    async fn only_the_head_of_an_answer_is_taken() {
        let endless = "x".repeat(20_000);
        for (answer, expected) in [
            ("HTTP/1.0 200 OK\r\nVia: a\r\n\r\nrest", "rest"),
            ("HTTP/1.1 407 Who\r\n\r\n", "user and password"),
            ("HTTP/1.1 403 Forbidden\n\n", "403 Forbidden"),
            ("SSH-2.0\r\n\r\n", "HTTP proxy"),
            ("HTTP/1.1 200", "HTTP proxy"),
            (&endless, "HTTP proxy"),
        ] {
            let mut stream = tokio::io::join(answer.as_bytes(), Vec::new());
            let said = match "a:1".parse::<HttpProxy>().unwrap().tunnel(&mut stream, "b", 2).await {
                Ok(()) => String::from_utf8_lossy(stream.reader()).into_owned(),
                Err(error) => error.to_string(),
            };
            assert!(said.contains(expected) && !said.contains("Via"), "{said}");
            assert!(stream.writer().starts_with(b"CONNECT b:2 HTTP/1.1\r\n"));
        }
    }
}
