//! The `format` of a string.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::names;

/// Formats that Kubernetes checks and Skerry does not. Both ignore any other unknown one.
pub(super) const UNCHECKED: &str = "bsonobjectid creditcard duration email hexcolor isbn isbn10 isbn13 \
    mac rgbcolor ssn uri uuid3 uuid4 uuid5";

pub(super) fn holds(format: &str, text: &str) -> bool {
    match format {
        "byte" => STANDARD.decode(text).is_ok(),
        "cidr" => text.split_once('/').is_some_and(|(address, prefix)| {
            let width = |address: IpAddr| if address.is_ipv4() { 32 } else { 128 };
            let parsed = address.parse().ok().zip(prefix.parse::<u8>().ok());
            parsed.is_some_and(|(address, prefix)| prefix <= width(address))
        }),
        "date" => text.len() == "2030-01-31".len() && text.parse::<jiff::civil::Date>().is_ok(),
        "date-time" | "datetime" => text.parse::<jiff::Timestamp>().is_ok(),
        "hostname" => names::dns_subdomain(&text.to_ascii_lowercase()).is_ok(),
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "k8s-long-name" => names::dns_subdomain(text).is_ok(),
        "k8s-short-name" => names::dns_label(text).is_ok(),
        "uuid" => {
            let digits = text.replace('-', "");
            digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
        }
        _ => true,
    }
}
