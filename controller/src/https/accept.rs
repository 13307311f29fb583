//! What a client would like to get.

use http::HeaderMap;
use http::header::ACCEPT;
use skerry_objects::Status;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Accept {
    /// As the API gives it.
    Plain,
    /// These two have the `apiVersion` that was asked for.
    Table(&'static str),
    Metadata(&'static str),
    /// Every group with its resources, in one document.
    Discovery,
}

impl Accept {
    /// The best that can be served. Clients that prefer protobuf name JSON too.
    pub(super) fn of(headers: &HeaderMap) -> Result<Self, Status> {
        let values = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        let ranges: Vec<_> =
            values.flat_map(|value| value.split(',')).filter(|it| !it.trim().is_empty()).collect();
        let offers = ranges.iter().filter_map(|range| Self::offer(range));
        match offers.reduce(|best, next| if next.0 > best.0 { next } else { best }) {
            Some((_, accept)) => Ok(accept),
            None if ranges.is_empty() => Ok(Self::Plain),
            None => Err(Status::new(
                406,
                "NotAcceptable",
                "only the following media types are accepted: application/json",
            )),
        }
    }

    /// With its weight.
    fn offer(range: &str) -> Option<(f32, Self)> {
        let mut parts = range.split(';').map(str::trim);
        if !matches!(parts.next()?, "application/json" | "application/*" | "*/*") {
            return None;
        }
        let param = |name| parts.clone().find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        let meta = match (param("g"), param("v")) {
            (Some("meta.k8s.io"), Some("v1")) => Some("meta.k8s.io/v1"),
            (Some("meta.k8s.io"), Some("v1beta1")) => Some("meta.k8s.io/v1beta1"),
            _ => None,
        };
        let accept = match param("as") {
            None => Self::Plain,
            Some("Table") => Self::Table(meta?),
            Some("PartialObjectMetadata" | "PartialObjectMetadataList") => Self::Metadata(meta?),
            Some("APIGroupDiscoveryList") if param("v") == Some("v2") => Self::Discovery,
            Some(_) => return None,
        };
        Some((param("q").and_then(|weight| weight.parse().ok()).unwrap_or(1.0), accept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_best_that_is_json() {
        let metadata = "as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        let protobuf = "application/vnd.kubernetes.protobuf";
        for (header, expected) in [
            ("", Ok(Accept::Plain)),
            (&format!("{protobuf}, */*"), Ok(Accept::Plain)),
            (protobuf, Err(406)),
            (
                &format!("{protobuf};{metadata},application/json;{metadata},application/json"),
                Ok(Accept::Metadata("meta.k8s.io/v1")),
            ),
            (
                "*/*;q=0.1, application/json; as=Table; v=v1beta1; g=meta.k8s.io",
                Ok(Accept::Table("meta.k8s.io/v1beta1")),
            ),
            ("application/json;as=Table;v=v9;g=meta.k8s.io", Err(406)),
        ] {
            let headers = HeaderMap::from_iter([(ACCEPT, header.parse().unwrap())]);
            assert_eq!(Accept::of(&headers).map_err(|status| status.code), expected, "{header}");
        }
    }
}
