//! `skerry-agent doctor`: looks for what would keep this device from working, and changes nothing.

use std::fmt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use skerry_io::{BrokerUrl, Client, Credentials, Event};
use skerry_protocol::keys::SecretKey;
use skerry_protocol::status::Vitals;
use skerry_protocol::{Identity, Rejection};
use skerry_sandbox::{Floor, Layout, Target};

use crate::data_dir::{IDENTITY, entries};
use crate::identity::join;
use crate::images::size;
use crate::link::{CONNECT_WITHIN, keep_alive};
use crate::{AgentError, RunArgs, confine, identity, machine, vitals};

/// The start of 2026, before which there was no Skerry.
const EARLIEST: Duration = Duration::from_secs(1_767_225_600);
/// A clock may step back this much when it is set.
const SLACK: Duration = Duration::from_secs(60);
/// Under this the node reports DiskPressure.
const LEAST_DISK: u64 = 32 << 20;
const NEARLY_FULL_PERCENT: i64 = 90;
/// A Pi slows itself down from here.
const HOT_MILLIDEGREES: i32 = 80_000;

#[derive(Debug, PartialEq)]
enum Finding {
    Fine(String),
    /// The agent works, but less well than it could.
    Warning(String),
    Fault(String),
}

impl From<AgentError> for Finding {
    fn from(error: AgentError) -> Self {
        Self::Fault(error.to_string())
    }
}

struct Row<'a>(&'a str, &'a Finding);

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verdict, text) = match self.1 {
            Finding::Fine(text) => ("ok", text),
            Finding::Warning(text) => ("warning", text),
            Finding::Fault(text) => ("FAILED", text),
        };
        // Some of it is the broker's wording.
        write!(f, "{verdict:<8} {:<14} {}", self.0, text.replace(char::is_control, " "))
    }
}

/// Shows a line for each check as it ends, and returns whether none has failed.
pub async fn doctor(args: &RunArgs, mut show: impl FnMut(&dyn fmt::Display)) -> bool {
    let mut is_well = true;
    let mut report = |check: &str, finding: Finding| {
        is_well &= !matches!(finding, Finding::Fault(_));
        show(&Row(check, &finding));
    };
    let dir = &args.data_dir;
    // The agent makes the directory if it can.
    let nearest = dir.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new("."));
    let vitals = vitals::read(nearest);
    let written = entries(dir).filter_map(|(_, path)| path.metadata().ok()?.modified().ok()).max();

    report("clock", clock(SystemTime::now(), written));
    match writable(nearest) {
        Ok(()) => report("disk", disk(vitals.disk)),
        Err(error) => report("disk", AgentError::DataDir(dir.clone(), error).into()),
    }
    report("address space", address_space(machine::address_space(), args));
    report("engine", engine());
    report("confinement", confinement(args));
    if let Some(finding) = board(vitals) {
        report("board", finding);
    }
    match credentials(args) {
        Ok((credentials, standing)) => {
            report("identity", Finding::Fine(standing));
            report("broker", broker(&credentials).await.unwrap_or_else(Finding::from));
        }
        Err(error) => {
            report("identity", error.into());
            report(
                "broker",
                Finding::Warning("not tried, for want of an identity or a token".into()),
            );
        }
    }
    is_well
}

/// Skerry's own links and timers never look at the date, so a wrong one is no fault.
fn clock(now: SystemTime, last_written: Option<SystemTime>) -> Finding {
    let date = jiff::Timestamp::try_from(now).unwrap_or_default().strftime("%F %R UTC");
    let earliest = (SystemTime::UNIX_EPOCH + EARLIEST).max(last_written.unwrap_or(now));
    if now + SLACK >= earliest {
        return Finding::Fine(format!("it reads {date}"));
    }
    Finding::Warning(format!(
        "it reads {date}, which is in the past, so pods' HTTPS requests may fail; \
         set it, as with `sudo timedatectl set-ntp true`"
    ))
}

/// A card that has worn out may still say that it can be written.
fn writable(dir: &Path) -> std::io::Result<()> {
    let mut file = tempfile::tempfile_in(dir)?;
    std::io::Write::write_all(&mut file, b"skerry")?;
    file.sync_all()
}

fn disk(room: Option<(u64, u64)>) -> Finding {
    let Some((free, total)) = room else { return Finding::Fine("it can be written".into()) };
    let text = format!("{} of {} is free", size(free), size(total));
    if free < LEAST_DISK.min(total / 20) {
        Finding::Fault(format!("only {text}; make room, or the node takes no new pods"))
    } else if vitals::percent_used((free, total)) >= NEARLY_FULL_PERCENT {
        Finding::Warning(format!("only {text}; make room before it fills"))
    } else {
        Finding::Fine(text)
    }
}

fn address_space(bytes: u64, args: &RunArgs) -> Finding {
    let Floor { layout, containers, .. } = Floor::plan(bytes, args.max_containers);
    let layout = match layout {
        Layout::Fast => "fast",
        Layout::Compact => "compact",
    };
    let text = format!("{} GiB, for {containers} containers in the {layout} layout", bytes >> 30);
    match args.max_containers {
        _ if containers == 0 => Finding::Fault(format!("{text}; raise `ulimit -v` or LimitAS")),
        Some(wanted) if wanted > containers => Finding::Warning(format!(
            "{text}, and not the {wanted} of --max-containers; lower that"
        )),
        None if containers < args.pod_limit() => {
            Finding::Warning(format!("{text}; for more, at less speed, set --max-containers"))
        }
        _ => Finding::Fine(text),
    }
}

fn engine() -> Finding {
    if Target::host().is_interpreted() {
        let text = "a 32-bit system interprets pods, about 20 times slower; install a 64-bit one if the board can run it";
        return Finding::Warning(text.into());
    }
    Finding::Fine(format!("pods run as native {} code", machine::architecture()))
}

fn confinement(args: &RunArgs) -> Finding {
    match confine::trial(args) {
        Ok(()) => {
            Finding::Fine("Landlock keeps the agent and its compiler to their own files".into())
        }
        Err(why) => Finding::Warning(format!("it is off: {why}")),
    }
}

fn board(vitals: Vitals) -> Option<Finding> {
    if vitals.under_voltage == Some(true) {
        let text = "its voltage is too low, which damages cards; use a stronger power supply";
        return Some(Finding::Warning(text.into()));
    }
    let heat = vitals.millidegrees?;
    let text = format!("it is at {} °C", heat / 1000);
    Some(match heat {
        ..HOT_MILLIDEGREES => Finding::Fine(text),
        _ => Finding::Warning(format!("{text}, and may slow itself down; cool it better")),
    })
}

/// Those of the device, or else those with which it would join.
fn credentials(args: &RunArgs) -> Result<(Credentials, String), AgentError> {
    let detour = args.detour()?;
    if let Some(member) = identity::peek(&args.data_dir.join(IDENTITY), args)? {
        return Ok((member.credentials, format!("joined as {}", member.name)));
    }
    let credentials = Credentials::joiner(&identity::token(args)?, SecretKey::generate()?);
    Ok((
        Credentials { detour, ..credentials },
        format!("has a token, and will ask to join as {}", identity::name(args)?),
    ))
}

/// Opens a session and says nothing in it, so an agent that runs meanwhile keeps its own.
async fn broker(credentials: &Credentials) -> Result<Finding, AgentError> {
    let url = credentials.broker.url.parse::<BrokerUrl>()?.to_string();
    let failed = |error| join::broker_error(&url, error);
    let mut client =
        Client::connect(credentials, keep_alive::USUAL, CONNECT_WITHIN).await.map_err(failed)?;
    let session = async {
        loop {
            match client.next().await.map_err(failed)? {
                Event::Established => {
                    let text = format!("the controller answers through {url}");
                    return Ok(match credentials.identity {
                        Identity::Joiner(_) => Finding::Warning(format!(
                            "{text}, but only joining shows whether the token has expired or the \
                             name is taken; see `skerry-agent status`, or try `skerry-agent join`"
                        )),
                        _ => Finding::Fine(text),
                    });
                }
                Event::Rejected(why @ (Rejection::UnknownKey | Rejection::WrongController)) => {
                    return Err(AgentError::Rejected(why));
                }
                _ => {}
            }
        }
    };
    let answer = tokio::time::timeout(join::ANSWER_WITHIN, session).await;
    answer.unwrap_or_else(|_| Err(AgentError::NoController(url.clone())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn findings_have_the_right_weight() {
        const GIB: u64 = 1 << 30;
        let day = |count: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(count * 86_400);
        let asking = |max_containers| RunArgs { max_containers, ..RunArgs::new("") };
        let hot = Vitals { millidegrees: Some(81_000), ..Vitals::default() };
        let rows = [
            (clock(day(21_000), Some(day(20_999))), "ok", "2027-07-01 00:00 UTC"),
            (clock(day(0), None), "warning", "1970-01-01"),
            (clock(day(21_000), Some(day(21_001))), "warning", "in the past"),
            (disk(Some((GIB, 8 * GIB))), "ok", "1.0 GiB of 8.0 GiB"),
            (disk(Some((GIB / 2, 8 * GIB))), "warning", "512.0 MiB"),
            (disk(Some((1 << 20, 8 * GIB))), "FAILED", "no new pods"),
            (address_space(16 << 20, &asking(None)), "FAILED", "ulimit -v"),
            (address_space(64 * GIB, &asking(None)), "warning", "set --max-containers"),
            (address_space(512 * GIB, &asking(Some(500))), "ok", "500 containers in the compact"),
            (address_space(512 * GIB, &asking(Some(9000))), "warning", "not the 9000"),
            (board(hot).unwrap(), "warning", "81 °C"),
        ];
        for (finding, verdict, text) in rows {
            let row = Row("", &finding).to_string();
            assert!(row.starts_with(verdict) && row.contains(text), "{row}");
        }
    }
}
