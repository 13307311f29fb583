//! One line of text: selectors, quantities, JSONPath, cron lines, grants, tokens, names and topics.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use jiff::Timestamp;
use serde_json::json;
use skerry_objects::cron::Schedule;
use skerry_objects::image::ImageRef;
use skerry_objects::jsonpath::Template;
use skerry_objects::quantity::Quantity;
use skerry_objects::selector::{FieldSelector, LabelSelector, labels_of};
use skerry_objects::{Kind, disconnection, printable};
use skerry_protocol::enrol::JoinToken;
use skerry_protocol::site::Cidr;
use skerry_protocol::{
    ConnectionId, Digest, Grant, GrantTarget, Identity, NodeName, PodUid, Topics, decode,
};

pub(crate) fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    assert!(!printable(&text).contains(char::is_control));
    let _ = disconnection::lease_seconds(&text);
    let readers = [
        prints::<Quantity>,
        prints::<JoinToken>,
        prints::<Cidr>,
        prints::<Digest>,
        prints::<PodUid>,
        prints::<ConnectionId>,
        prints::<Identity>,
        prints::<NodeName>,
        selectors,
        schedule,
        image,
        grants,
        topic,
    ];
    // Nearly any text is a template, so that does not count.
    if let Ok(template) = text.parse::<Template>() {
        template.render(&json!({ "a": [{ "b": "c" }, 1], "d.e": null }));
    }
    readers.map(|read| read(&text)).contains(&true)
}

/// What is read prints as text that means the same.
fn prints<T: FromStr<Err: Debug> + Display + PartialEq + Debug>(text: &str) -> bool {
    let Ok(value) = text.parse::<T>() else { return false };
    assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    true
}

fn selectors(text: &str) -> bool {
    let pod = json!({ "metadata": { "name": "a", "labels": { "app": "web", "n": "7" } } });
    let fields = FieldSelector::parse(Kind::Pod, text).map(|selector| selector.matches(&pod));
    let Ok(labels) = LabelSelector::parse(text) else { return fields.is_ok() };
    labels.matches(&labels_of(&pod));
    assert_eq!(LabelSelector::parse(&labels.to_string()).unwrap(), labels);
    true
}

fn schedule(text: &str) -> bool {
    let Ok(schedule) = Schedule::parse(text, None) else { return false };
    let now = Timestamp::constant(1_800_000_000, 0);
    assert!(schedule.next_after(now).is_none_or(|next| next > now));
    true
}

fn image(text: &str) -> bool {
    let Ok(image) = ImageRef::parse(text) else { return false };
    assert_eq!(ImageRef::parse(&image.to_string()).unwrap(), image);
    let name = image.object_name();
    assert_eq!(ImageRef::from_object_name(&name).unwrap().object_name(), name);
    true
}

fn grants(text: &str) -> bool {
    let Ok(grants) = Grant::parse_list(text) else { return false };
    for Grant { target, port } in grants {
        assert_ne!(port, 0);
        match target {
            GrantTarget::Network { address, prefix } => {
                assert!(prefix <= if address.is_ipv4() { 32 } else { 128 });
            }
            // A name must not be an address in disguise, which the rules for addresses would miss.
            GrantTarget::Host(name) => assert!(name.parse::<std::net::IpAddr>().is_err()),
        }
    }
    true
}

fn topic(text: &str) -> bool {
    let topics = Topics::new(&"c".parse().unwrap());
    let Some(route) = topics.route(text) else { return false };
    let topic = topics.topic(&route);
    assert!(!topic.contains(['+', '#']), "{topic}");
    assert_eq!(topics.route(&topic), Some(route));
    true
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let fixed = [
        "app=web,tier in (a,b),!canary,n>3,x.io/y notin (c),z!=",
        r"metadata.name==a\,b,spec.nodeName=,status.phase!=Failed",
        "1.5Gi",
        "250m",
        "-12e6",
        "9223372036854775807Ei",
        r#"{range .a[*]}{.b}{"\n"}{end}{.a[?(@.b=="c")].b}{['d.e']}{.a[-1]}"#,
        "API.example.com.:443, 192.0.2.0/24:502,\n[2001:db8::]/32:53",
        "2001:db8::/32",
        "registry.example:5000/team/app:v1.2",
        "1h30m",
        "*/5 1-3,7 ? jan-MAR mon",
        "@every 90s",
        "1d1d1d1d-1d1d-1d1d-1d1d-1d1d1d1d1d1d",
        "skerry/c/up/node_pi/00000000000000ff",
        "skerry/c/result/admin/7",
    ];
    let messages = crate::messages::seeds();
    let token = messages.iter().find_map(|seed| decode::<JoinToken>(seed).ok()).unwrap();
    let made = [token.to_string(), Digest::of(b"").to_string(), format!("a@{}", Digest::of(b""))];
    fixed.map(String::from).into_iter().chain(made).map(String::into_bytes).collect()
}
