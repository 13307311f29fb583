//! Where a shared store is.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

/// For each of its hosts.
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// Two of a standby's connections are idle, and a firewall would forget them.
const PROBE_EVERY: Duration = Duration::from_secs(4);

/// Prints without its user and password.
#[derive(Clone)]
pub struct StoreUrl(pub(super) Config);

#[derive(Debug, thiserror::Error)]
#[error("the store's URL {0}; write it as postgres://USER:PASSWORD@HOST[:PORT][,HOST…]/DATABASE")]
pub struct StoreUrlError(String);

impl FromStr for StoreUrl {
    type Err = StoreUrlError;

    fn from_str(text: &str) -> Result<Self, StoreUrlError> {
        let (text, fail) = (text.trim(), |why: &str| StoreUrlError(why.to_owned()));
        let rest = ["postgres://", "postgresql://"].iter().find_map(|it| text.strip_prefix(it));
        let rest = rest.ok_or_else(|| fail("is not PostgreSQL's"))?;
        // The library would take the end of such a password for the host, which errors show.
        if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '/', '?'])) {
            return Err(fail("has @, / or ? in a user's name or a password (percent-encode them)"));
        } else if rest.contains("sslrootcert=") {
            return Err(fail("has sslrootcert, which is --store-ca here"));
        }
        // With TLS, the certificate and its name are always checked.
        let text = ["verify-full", "verify-ca"].iter().fold(text.to_owned(), |text, mode| {
            text.replace(&format!("sslmode={mode}"), "sslmode=require")
        });
        let mut config =
            Config::from_str(&text).map_err(|_| fail("is malformed, or has an unknown option"))?;
        if config.get_hosts().is_empty() {
            return Err(fail("has no host"));
        }
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => {
                name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            }
            Host::Unix(_) => true,
        };
        // The cluster's keys cross this connection, so whoever is in between must not get to choose.
        if config.get_ssl_mode() == SslMode::Prefer {
            let is_near =
                config.get_hosts().iter().all(is_local) && config.get_hostaddrs().is_empty();
            config.ssl_mode(if is_near { SslMode::Disable } else { SslMode::Require });
        }
        Ok(Self(config))
    }
}

impl StoreUrl {
    /// For one host to answer, TLS and login included. The library's own limit covers only TCP, so a host that
    /// is frozen would hide the next.
    pub(super) fn patience(&self) -> Duration {
        self.0.get_connect_timeout().copied().unwrap_or(CONNECT_WITHIN)
    }

    pub(super) fn each_host(&self) -> impl Iterator<Item = Config> {
        self.0.get_hosts().iter().enumerate().map(|(at, host)| {
            let (all, mut one) = (&self.0, Config::new());
            match host {
                Host::Tcp(name) => one.host(name),
                Host::Unix(path) => one.host_path(path),
            };
            all.get_hostaddrs().get(at).map(|address| one.hostaddr(*address));
            all.get_ports().get(at).or(all.get_ports().first()).map(|port| one.port(*port));
            all.get_user().map(|user| one.user(user));
            all.get_password().map(|password| one.password(password));
            all.get_dbname().map(|name| one.dbname(name));
            all.get_options().map(|options| one.options(options));
            one.ssl_mode(all.get_ssl_mode()).ssl_negotiation(all.get_ssl_negotiation());
            one.channel_binding(all.get_channel_binding()).application_name("skerry");
            one.keepalives_idle(PROBE_EVERY).keepalives_interval(PROBE_EVERY);
            one.tcp_user_timeout(3 * PROBE_EVERY);
            one.target_session_attrs(TargetSessionAttrs::ReadWrite);
            one
        })
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.0.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        });
        write!(
            f,
            "postgres://{}/{}",
            Vec::from_iter(hosts).join(","),
            self.0.get_dbname().unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_reached_without_tls_and_no_password_is_shown() {
        for (text, shown, mode) in [
            ("postgres://u:secret@127.0.0.1:5433/db", "postgres://127.0.0.1/db", SslMode::Disable),
            (
                " postgresql://u:secret@localhost,b.invalid/db\n",
                "postgres://localhost,b.invalid/db",
                SslMode::Require,
            ),
            (
                "postgres://u@a.invalid/db?sslmode=disable",
                "postgres://a.invalid/db",
                SslMode::Disable,
            ),
            ("postgres://u@[::1]/db?sslmode=verify-full", "postgres://::1/db", SslMode::Require),
        ] {
            let url: StoreUrl = text.parse().unwrap();
            assert_eq!((url.to_string().as_str(), url.0.get_ssl_mode()), (shown, mode));
        }
        for bad in [
            "mysql://u:secret@a",
            "postgres://u:a@secret@b/db",
            "postgres://u:secret@a:x/db",
            "postgres:///db",
            "postgres://a/db?user=me@b&password=secret",
        ] {
            assert!(
                !bad.parse::<StoreUrl>().err().unwrap().to_string().contains("secret"),
                "{bad}"
            );
        }
    }
}
