//! Names as a pod sees them.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use skerry_protocol::site::{Block, ServiceAddress};

use crate::egress::Denial;
use crate::pod::Pod;
use crate::services::{Place, Table};
use crate::{NetError, Patience, Service, Standing};

/// The longest name and label that DNS carries.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;
/// ExternalName Services may lead to each other, and so in a circle.
const MAX_ALIASES: usize = 8;
const DOMAIN: &str = "cluster.local";

/// A host name in lower case and without a final dot, or `None` if it is not one.
fn normalize(name: &str) -> Option<String> {
    let name = name.strip_suffix('.').unwrap_or(name);
    let valid = |label: &str| {
        (1..=MAX_LABEL).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    (name.len() <= MAX_NAME && name.split('.').all(valid)).then(|| name.to_ascii_lowercase())
}

enum Record<'a> {
    Address(Ipv4Addr),
    /// Those of these that are ready.
    Members(&'a Service, Vec<Ipv4Addr>),
    Alias(&'a str),
}

pub(crate) async fn resolve(pod: &Pod, name: &str) -> Result<Vec<IpAddr>, NetError> {
    let (table, mut asked) = (pod.node.table(), name.to_owned());
    for _ in 0..MAX_ALIASES {
        if let Ok(ip) = asked.trim_end_matches('.').trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(vec![ip.to_canonical()]);
        }
        let name = normalize(&asked).ok_or(NetError::InvalidAddress)?;
        let addresses = match search(&table, &pod.namespace, &name, asked.ends_with('.')) {
            Some(Record::Address(ip)) => vec![ip.into()],
            Some(Record::Members(service, members)) => serving(pod, &table, service, members).await,
            Some(Record::Alias(other)) => {
                asked = format!("{other}.");
                continue;
            }
            None => outside(pod, &table, name).await?,
        };
        return if addresses.is_empty() { Err(NetError::NameNotFound) } else { Ok(addresses) };
    }
    Err(NetError::NameNotFound)
}

/// Tries the search list of a Kubernetes pod.
fn search<'a>(table: &'a Table, namespace: &str, name: &str, is_whole: bool) -> Option<Record<'a>> {
    if name == "localhost" {
        return Some(Record::Address(Ipv4Addr::LOCALHOST));
    }
    let searched = [format!("{name}.{namespace}.svc"), format!("{name}.svc"), name.to_owned()];
    let whole = name.strip_suffix(DOMAIN).and_then(|name| name.strip_suffix('.'));
    let searched = searched.iter().map(String::as_str).filter(|_| !is_whole);
    searched.chain(whole).find_map(|name| record(table, name))
}

/// `name` lacks the cluster's domain.
fn record<'a>(table: &'a Table, name: &str) -> Option<Record<'a>> {
    let dashed = |label: &str| label.replace('-', ".").parse::<Ipv4Addr>().ok();
    if let Some((label, namespace)) = name.strip_suffix(".pod").and_then(|it| it.split_once('.')) {
        let ip = dashed(label).filter(|ip| Block::of(*ip).is_some() && !namespace.contains('.'));
        return ip.map(Record::Address);
    }
    let name = name.strip_suffix(".svc")?;
    let (host, entry) = match table.named(name) {
        Some(entry) => (None, entry),
        None => name.split_once('.').and_then(|(host, of)| Some((Some(host), table.named(of)?)))?,
    };
    match (&entry.service.address, host) {
        (ServiceAddress::ClusterIp(ip), None) => Some(Record::Address(*ip)),
        (ServiceAddress::Alias(other), None) => Some(Record::Alias(other)),
        (ServiceAddress::Headless(members), _) => {
            let named = members.iter().filter(|member| {
                host.is_none_or(|host| {
                    member.hostname.as_deref() == Some(host) || dashed(host) == Some(member.ip)
                })
            });
            Some(Record::Members(&entry.service, named.map(|member| member.ip).collect()))
        }
        (_, Some(_)) => None,
    }
}

/// The members that are known to be ready. Failing those, the ones that only the relay may reach.
async fn serving(pod: &Pod, table: &Table, service: &Service, all: Vec<Ipv4Addr>) -> Vec<IpAddr> {
    let node = &pod.node;
    if let Some(mesh) = node.mesh().filter(|_| !service.publish_not_ready) {
        let is_unknown =
            |ip| table.place(ip) == Place::Site && mesh.standing(ip) == Standing::Unknown;
        let unknown = all.iter().filter(|ip| is_unknown(**ip));
        let meetings: Vec<_> = unknown.map(|ip| mesh.meet(*ip, Patience::Brief)).collect();
        for meeting in meetings {
            meeting.await;
        }
    }
    let (mut ready, mut relayed) = (BTreeSet::new(), BTreeSet::new());
    for ip in all {
        let standing = match table.place(ip) {
            Place::Here | Place::Site if service.publish_not_ready => Standing::Ready,
            Place::Here if node.pod(ip).is_some_and(|pod| pod.is_ready()) => Standing::Ready,
            Place::Here | Place::Nowhere => Standing::NotReady,
            Place::Site => node.standing(ip),
            Place::OtherSite => Standing::Away,
            Place::Outside => Standing::Ready,
        };
        match standing {
            Standing::Ready => ready.insert(ip),
            Standing::Away | Standing::Unknown if table.relay && !service.site_only => {
                relayed.insert(ip)
            }
            _ => false,
        };
    }
    if ready.is_empty() { relayed } else { ready }.into_iter().map(IpAddr::V4).collect()
}

fn is_of_cluster(name: &str) -> bool {
    format!(".{name}").ends_with(&format!(".{DOMAIN}")) || name.ends_with(".svc")
}

/// Neither the cluster's nor, by its form, a neighbour's on the LAN. `name` is in lower case.
pub(crate) fn is_outside(pod: &Pod, name: &str) -> bool {
    let last = name.rsplit_once('.').map(|(_, last)| last);
    last.is_some_and(|last| !["local", "localhost"].contains(&last) && !last.starts_with("0x"))
        && !is_of_cluster(name)
        && search(&pod.node.table(), &pod.namespace, name, false).is_none()
}

async fn outside(pod: &Pod, table: &Table, name: String) -> Result<Vec<IpAddr>, NetError> {
    let last = name.rsplit_once('.').map(|(_, last)| last);
    if is_of_cluster(&name) {
        return Err(NetError::NameNotFound);
    }
    if pod.egress.may_look_up(&name) {
        return pod.egress.resolve(name).await;
    }
    // A mistyped Service is no reason to advise a grant.
    if last.is_some_and(|last| last != pod.namespace && !table.has_label(last)) {
        pod.egress.deny(Denial::Name(name));
    }
    Err(NetError::NameNotFound)
}
