//! Request bodies in Kubernetes' protobuf encoding, which Go clients use for built-in kinds.
//! Responses are always JSON, which all of them accept.

mod wire;

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use skerry_objects::manifest::MAX_VALUES;
use skerry_objects::{Kind, Status};

use self::wire::{Error, Raw};

pub(super) const CONTENT_TYPE: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";
/// No message in it contains itself, which bounds the depth of decoding.
const FIELDS: &str = include_str!("fields.txt");

struct Field {
    name: &'static str,
    of: &'static str,
}

/// The object as JSON, and warnings.
pub(super) fn decode(body: &[u8]) -> Result<(Value, Vec<String>), Status> {
    let bad = |error| Status::bad_request(format!("the body is not valid protobuf: {error}"));
    let (api_version, kind, content) = envelope(body).map_err(bad)?;
    let mut decoder = Decoder { messages: messages(), unknown: Vec::new(), values: 0 };
    let Some((&message, _)) = decoder.messages.get_key_value(kind) else {
        return Err(match Kind::of(&json!({ "apiVersion": api_version, "kind": kind })) {
            Ok(kind) => Status::new(415, "UnsupportedMediaType", format!("send a {kind} as JSON")),
            Err(problem) => Status::new(404, "NotFound", problem.message),
        });
    };
    let mut object = decoder.message(message, content).map_err(bad)?;
    object.insert("apiVersion".into(), api_version.into());
    object.insert("kind".into(), kind.into());
    Ok((object.into(), decoder.unknown))
}

fn envelope(body: &[u8]) -> Result<(&str, &str, Raw<'_>), Error> {
    let envelope = Raw::Bytes(body.strip_prefix(MAGIC).ok_or(Error::Damaged)?);
    let header = envelope.get(1)?.ok_or(Error::Damaged)?;
    Ok((header.text_at(1)?, header.text_at(2)?, envelope.get(2)?.unwrap_or(Raw::Bytes(&[]))))
}

/// Read anew for each body, so that an idle controller keeps none of it.
fn messages() -> HashMap<&'static str, HashMap<u64, Field>> {
    let mut messages = HashMap::new();
    let mut current = "";
    for mut line in FIELDS.lines().filter(|line| !line.starts_with('#')) {
        if let Some(split) = line.split_once(':') {
            (current, line) = split;
        }
        let fields = line.split(',').filter_map(|field| {
            let mut words = field.split_whitespace();
            let (number, name) = (words.next()?.parse().ok()?, words.next()?);
            Some((number, Field { name, of: words.next().unwrap_or("text") }))
        });
        messages.entry(current).or_insert_with(HashMap::new).extend(fields);
    }
    messages
}

struct Decoder {
    messages: HashMap<&'static str, HashMap<u64, Field>>,
    unknown: Vec<String>,
    values: usize,
}

impl Decoder {
    fn message(&mut self, message: &str, raw: Raw) -> Result<Map<String, Value>, Error> {
        let mut object = Map::new();
        for field in raw.fields()? {
            let (number, raw) = field?;
            let field = self.messages.get(message).and_then(|fields| fields.get(&number));
            let Some(&Field { name, of }) = field else {
                // A later client sends its new fields whether or not they are set.
                if !raw.is_zero() {
                    self.count()?;
                    self.unknown
                        .push(format!("field {number} of {message} is unknown, and was dropped"));
                }
                continue;
            };
            if name == "-" {
                object.extend(self.message(of, raw)?);
            } else if let Some(of) = of.strip_prefix('[') {
                let item = self.value(of.trim_end_matches(']'), raw)?;
                if let Value::Array(list) = object.entry(name).or_insert(Value::Array(Vec::new())) {
                    list.push(item);
                }
            } else if let Some(of) = of.strip_prefix('{') {
                let value = raw.get(2)?.unwrap_or(Raw::Bytes(&[]));
                let value = self.value(of.trim_end_matches('}'), value)?;
                object.entry(name).or_insert(Value::Null)[raw.text_at(1)?] = value;
            } else {
                let value = self.value(of.trim_end_matches('?'), raw)?;
                let zero = value == ""
                    || value == 0
                    || value == false
                    || (of == "quantity" && value == "0");
                if !value.is_null() && (!zero || of.ends_with('?')) {
                    object.insert(name.into(), value);
                }
            }
        }
        Ok(object)
    }

    fn value(&mut self, of: &str, raw: Raw) -> Result<Value, Error> {
        self.count()?;
        Ok(match of {
            "text" => raw.text()?.into(),
            "int" => raw.number()?.into(),
            "bool" => (raw.number()? != 0).into(),
            "bytes" => STANDARD.encode(raw.bytes()?).into(),
            "quantity" => raw.text_at(1)?.into(),
            "intstr" if raw.number_at(1)? == 0 => raw.number_at(2)?.into(),
            "intstr" => raw.text_at(3)?.into(),
            "time" | "microtime" | "json" if raw.is_zero() => Value::Null,
            "time" => format!("{:.0}", time(raw)?).into(),
            "microtime" => format!("{:.6}", time(raw)?).into(),
            "json" => raw.text_at(1)?.parse().map_err(|_| Error::Mistyped)?,
            "texts" => {
                raw.fields()?.map(|field| self.value("text", field?.1)).collect::<Result<_, _>>()?
            }
            message => self.message(message, raw)?.into(),
        })
    }

    /// Two bytes can stand for a whole object, so the size of the body is too loose a bound.
    fn count(&mut self) -> Result<(), Error> {
        self.values += 1;
        if self.values > MAX_VALUES { Err(Error::TooMany(MAX_VALUES)) } else { Ok(()) }
    }
}

fn time(raw: Raw) -> Result<Timestamp, Error> {
    let nanoseconds = raw.number_at(2)?.try_into().map_err(|_| Error::Mistyped)?;
    Timestamp::new(raw.number_at(1)?, nanoseconds).map_err(|_| Error::Mistyped)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A field of under 128 bytes, whose number is under 16.
    fn field(number: u8, content: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, content.len().try_into().unwrap()], content].concat()
    }

    fn body(kind: &str, content: &[u8]) -> Vec<u8> {
        let header = [field(1, b"v1"), field(2, kind.as_bytes())].concat();
        [MAGIC, &field(1, &header), &field(2, content)].concat()
    }

    fn replica_set() -> Vec<u8> {
        let label = field(11, &[field(1, b"a"), field(2, b"")].concat());
        let metadata = [field(1, b"web"), field(2, b""), field(8, b""), label].concat();
        // No replicas, a `minReadySeconds` of zero, and two fields of a later release.
        let spec = [1 << 3, 0, 4 << 3, 0, 14 << 3, 0, 15 << 3, 1];
        body("ReplicaSet", &[field(1, &metadata), field(2, &spec)].concat())
    }

    #[test]
    fn a_zero_counts_only_where_it_could_have_been_left_out() {
        let (object, warnings) = decode(&replica_set()).unwrap();
        assert_eq!(object["metadata"], json!({ "name": "web", "labels": { "a": "" } }));
        assert_eq!(object["spec"], json!({ "replicas": 0 }));
        assert_eq!(warnings, ["field 15 of ReplicaSetSpec is unknown, and was dropped"]);
    }

    #[test]
    fn damage_is_an_error_and_never_a_panic() {
        assert_eq!(decode(b"{}").unwrap_err().code, 400);
        assert_eq!(decode(&body("Zebra", b"")).unwrap_err().code, 404);
        assert_eq!(decode(&body("Pod", &[1 << 3, 7])).unwrap_err().code, 400);
        let (good, mut random) = (replica_set(), fastrand::Rng::with_seed(7));
        assert_eq!(decode(&good[..good.len() - 1]).unwrap_err().code, 400);
        for _ in 0..200 {
            let mut bad = good.clone();
            bad[random.usize(..good.len())] = random.u8(..);
            assert!(decode(&bad).map_or_else(|status| status.code < 500, |it| it.0.is_object()));
        }
    }

    #[test]
    fn the_table_has_every_kind_and_no_loose_end_or_cycle() {
        fn walk(messages: &HashMap<&str, HashMap<u64, Field>>, message: &str, depth: usize) {
            assert!(depth < 16, "{message} contains itself");
            for field in messages.get(message).expect(message).values() {
                let of = field.of.trim_matches(['[', ']', '{', '}', '?']);
                if of.contains(char::is_uppercase) {
                    walk(messages, of, depth + 1);
                }
            }
        }
        let messages = messages();
        // Clients have only JSON for these groups.
        let typed = |kind: &&Kind| !matches!(kind.group(), "skerry.dev" | "apiextensions.k8s.io");
        Kind::ALL.iter().filter(typed).for_each(|kind| walk(&messages, kind.name(), 0));
    }
}
