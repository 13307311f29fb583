//! Resolves NetworkPolicies to addresses and port numbers. A site's document and the relay both
//! come from here, so that every path has the same rules.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use skerry_objects::Kind;
use skerry_protocol::site::{Direction, Guard, Permit, Policies, PortRange};

use super::Placed;
use crate::store::Key;
use crate::view::{PodView, PolicyView, Rule, View};

pub(super) struct Resolver<'a> {
    view: &'a View,
    by_namespace: BTreeMap<&'a str, Vec<Resolved<'a>>>,
}

struct Resolved<'a> {
    policy: &'a PolicyView,
    /// `None` for a direction in which it isolates nothing.
    ingress: Option<Vec<Allowance<'a>>>,
    egress: Option<Vec<Allowance<'a>>>,
}

struct Allowance<'a> {
    permit: Permit,
    /// Set where port names are left to be read on the pod that is guarded.
    names: Option<&'a Rule>,
}

impl<'a> Resolver<'a> {
    /// For guarding any of `subjects` against `others`, the pods that selectors may pick.
    pub(super) fn new(view: &'a View, subjects: &[Placed<'a>], others: &[Placed]) -> Self {
        let namespaces: BTreeSet<&str> = subjects.iter().map(|it| &*it.key.namespace).collect();
        let resolve = |namespace: &'a str| {
            let policies = view.policies_in(namespace).map(|policy| {
                let allowances = |direction| {
                    let rules = policy.rules(direction)?.iter();
                    let each = |rule| allowances(view, namespace, rule, direction, others);
                    Some(rules.flat_map(each).collect())
                };
                let [ingress, egress] = [Direction::Ingress, Direction::Egress].map(allowances);
                Resolved { policy, ingress, egress }
            });
            (namespace, policies.collect())
        };
        Self { view, by_namespace: namespaces.into_iter().map(resolve).collect() }
    }

    pub(super) fn for_pods(&self, pods: impl Iterator<Item = Placed<'a>>) -> Policies {
        let mut policies = Policies::default();
        let mut indexes: BTreeMap<Permit, u32> = BTreeMap::new();
        let mut index = |permit: Permit| {
            *indexes.entry(permit).or_insert_with_key(|permit| {
                policies.permits.push(permit.clone());
                policies.permits.len() as u32 - 1
            })
        };
        let mut guards = Vec::new();
        for it in pods {
            let all = self.by_namespace.get(&*it.key.namespace).filter(|all| !all.is_empty());
            let Some(all) = all else { continue };
            let (mut ingress, mut egress) = (None, None);
            for resolved in all.iter().filter(|one| one.policy.selector.matches(it.labels)) {
                for (list, allowances) in
                    [(&mut ingress, &resolved.ingress), (&mut egress, &resolved.egress)]
                {
                    let Some(allowances) = allowances else { continue };
                    let permits = allowances.iter().map(|allowance| index(allowance.on(it.pod)));
                    list.get_or_insert_with(Vec::new).extend(permits);
                }
            }
            guards.push(Guard { pod: it.pod.uid, ingress, egress });
        }
        guards.sort_by_key(|guard| guard.pod);
        let mut namespaces: Vec<_> =
            self.view.all(Kind::NetworkPolicy).map(|(key, _)| key.namespace.to_string()).collect();
        namespaces.dedup();
        Policies { namespaces, guards, ..policies }
    }
}

impl Allowance<'_> {
    fn on(&self, pod: &PodView) -> Permit {
        let mut permit = self.permit.clone();
        permit.ports.extend(self.names.into_iter().flat_map(|rule| named_ports(rule, pod)));
        permit
    }
}

fn allowances<'a>(
    view: &View,
    namespace: &str,
    rule: &'a Rule,
    direction: Direction,
    others: &[Placed],
) -> Vec<Allowance<'a>> {
    let is_picked = |other: &Placed| {
        rule.pods.iter().any(|(namespaces, pods)| {
            pods.matches(other.labels)
                && namespaces.as_ref().map_or(&*other.key.namespace == namespace, |selector| {
                    let home =
                        view.objects.get(&Key::cluster(Kind::Namespace, &other.key.namespace));
                    home.is_some_and(|home| selector.matches(&home.meta.labels))
                })
        })
    };
    let pods: BTreeSet<Ipv4Addr> =
        others.iter().filter(|it| is_picked(it)).map(|it| it.ip).collect();
    // A port's name is that on the pod which is dialled: for egress, each peer's own.
    let mut by_port: BTreeMap<PortRange, BTreeSet<Ipv4Addr>> = BTreeMap::new();
    if direction == Direction::Egress {
        let is_in_block = |ip: Ipv4Addr| rule.blocks.iter().any(|block| block.contains(ip.into()));
        for peer in others.iter().filter(|it| pods.contains(&it.ip) || is_in_block(it.ip)) {
            for port in named_ports(rule, peer.pod) {
                by_port.entry(port).or_default().insert(peer.ip);
            }
        }
    }
    let allowance = |pods: BTreeSet<_>, blocks, ports, names| Allowance {
        permit: Permit { pods: pods.into_iter().collect(), blocks, ports },
        names,
    };
    let names = (direction == Direction::Ingress).then_some(rule);
    let named =
        by_port.into_iter().map(|(port, pods)| allowance(pods, Vec::new(), vec![port], None));
    named.chain([allowance(pods, rule.blocks.clone(), rule.ports.clone(), names)]).collect()
}

fn named_ports<'a>(rule: &'a Rule, pod: &'a PodView) -> impl Iterator<Item = PortRange> + 'a {
    rule.named_ports.iter().filter_map(|(transport, name)| {
        let number = pod.named_port(*transport, name)?;
        Some(PortRange { transport: *transport, first: number, last: number })
    })
}
