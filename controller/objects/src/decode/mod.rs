//! Strict decoding: an object is held to the shape of its kind and put in canonical form.

mod hints;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};

use crate::json::plain;
use crate::problem::{Report, child_path};
use crate::quantity::Quantity;
use crate::schema::Shape;
use crate::text::quoted;
use crate::{Kind, Problem};

/// Fields for which Kubernetes reads 0 or false as "not given", and so never stores it.
const ZERO_IS_ABSENT: &str = "divisor failureThreshold globalDefault healthCheckNodePort hostIPC \
    hostNetwork hostPID hostPort initialDelaySeconds minReadySeconds nodePort paused periodSeconds \
    publishNotReadyAddresses preserveUnknownFields readOnly stdin stdinOnce successThreshold targetPort \
    timeoutSeconds tty unschedulable";

/// Where an empty string is a statement: a leader gives up its Lease, a claim wants no class.
const EMPTY_IS_GIVEN: [(&str, &str); 3] = [
    ("LeaseSpec", "holderIdentity"),
    ("PersistentVolumeClaimSpec", "storageClassName"),
    ("CronJobSpec", "timeZone"),
];

/// Checks every field's name and type, and returns the object as Kubernetes would print it:
/// with `apiVersion` and `kind`, without nulls and empty values, and with canonical quantities.
/// Of a custom object, only the metadata is checked.
pub fn decode(kind: Kind, object: Value) -> Result<Value, Vec<Problem>> {
    run(kind, object, Decoder::default()).map(|decoded| decoded.object)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decoded {
    pub object: Value,
    /// The fields that the kind does not have, which were dropped.
    pub unknown: Vec<Problem>,
}

pub(crate) fn decode_leniently(kind: Kind, object: Value) -> Result<Decoded, Vec<Problem>> {
    run(kind, object, Decoder { lenient: true, ..Decoder::default() })
}

fn run(kind: Kind, mut object: Value, mut decoder: Decoder) -> Result<Decoded, Vec<Problem>> {
    if let Some(fields) = object.as_object_mut() {
        for (field, value) in [("apiVersion", kind.api_version()), ("kind", kind.name())] {
            if fields.get(field).is_none_or(Value::is_null) {
                fields.insert(field.into(), value.into());
            }
        }
    }
    if kind.is_custom() && object.is_object() {
        if object["metadata"].is_null() {
            object["metadata"] = Map::new().into();
        }
        decoder.value(Shape::metadata(), &mut object["metadata"], "metadata");
    } else {
        let found = Kind::of(&object).map_err(|problem| vec![problem])?;
        if found != kind {
            return Err(vec![Problem::new("kind", format!("expected {kind}, found {found}"))]);
        }
        decoder.value(kind.shape(), &mut object, "");
    }
    let Report { errors, warnings } = decoder.report;
    if errors.is_empty() { Ok(Decoded { object, unknown: warnings }) } else { Err(errors) }
}

#[derive(Default)]
struct Decoder {
    report: Report,
    /// An unknown field is a warning.
    lenient: bool,
    /// The structs around the current value and their paths, outermost first.
    around: Vec<(&'static Shape, String)>,
}

impl Decoder {
    fn value(&mut self, shape: &'static Shape, value: &mut Value, path: &str) {
        if self.report.is_full() {
            return;
        }
        match (shape, &mut *value) {
            (Shape::Struct(..), Value::Object(fields)) => self.fields(shape, fields, path),
            (Shape::Map(entry), Value::Object(entries)) => {
                entries.retain(|_, value| !value.is_null());
                for (key, value) in entries {
                    self.value(entry, value, &format!("{path}[{key}]"));
                }
            }
            (Shape::List(item), Value::Array(items)) => {
                for (index, value) in items.iter_mut().enumerate() {
                    self.value(item, value, &format!("{path}[{index}]"));
                }
            }
            _ => match scalar(shape, value) {
                Ok(Some(canonical)) => *value = canonical,
                Ok(None) => {}
                Err(message) => self.report.error(path, message),
            },
        }
    }

    fn fields(&mut self, shape: &'static Shape, fields: &mut Map<String, Value>, path: &str) {
        self.around.push((shape, path.to_owned()));
        // Clients expect some empty fields of a status to be there, such as a container's imageID.
        let in_status = path.starts_with("status");
        fields.retain(|name, value| {
            let path = child_path(path, name);
            let Some(field) = shape.field(name) else {
                if self.lenient && self.report.takes_warnings() {
                    self.report.warn(&path, hints::unknown_field(name, &self.around));
                } else if !self.lenient && !self.report.is_full() {
                    self.report.error(&path, hints::unknown_field(name, &self.around));
                }
                return false;
            };
            if value.is_null() {
                return false;
            }
            self.value(field, value, &path);
            in_status
                || !means_absent(name, field, value)
                || EMPTY_IS_GIVEN.contains(&(shape.name(), name.as_str()))
        });
        self.around.pop();
    }
}

fn means_absent(name: &str, shape: &Shape, value: &Value) -> bool {
    let zero =
        *value == 0 || *value == false || (matches!(shape, Shape::Quantity) && *value == "0");
    match value {
        _ if zero => ZERO_IS_ABSENT.split_whitespace().any(|field| field == name),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        // An empty struct is a statement: `emptyDir: {}`.
        Value::Object(entries) => entries.is_empty() && matches!(shape, Shape::Map(_)),
        _ => false,
    }
}

/// The canonical form of a scalar, or `None` if it has it already.
fn scalar(shape: &Shape, value: &Value) -> Result<Option<Value>, String> {
    match (shape, value) {
        (Shape::Any, _)
        | (Shape::String | Shape::IntOrString, Value::String(_))
        | (Shape::Bool, Value::Bool(_)) => Ok(None),
        (Shape::Int32 | Shape::Int64 | Shape::IntOrString, Value::Number(number)) => {
            let fits = |whole: &i64| matches!(shape, Shape::Int64) || i32::try_from(*whole).is_ok();
            match number.as_i64().filter(fits) {
                Some(_) => Ok(None),
                None if number.as_f64().is_some_and(|real| real.abs() >= f64::from(i32::MAX)) => {
                    Err(format!("the number {number} is out of range"))
                }
                None => Err(format!("expected a whole number, found {number}")),
            }
        }
        (Shape::Quantity, Value::String(_) | Value::Number(_)) => {
            // Twice, because 62.5Ki prints as 64000, which in turn prints as 64k.
            let print =
                |text: String| text.trim().parse::<Quantity>().map(|quantity| quantity.to_string());
            print(plain(value))
                .and_then(print)
                .map(|text| Some(text.into()))
                .map_err(|error| error.to_string())
        }
        (Shape::Time | Shape::MicroTime, Value::String(text)) => {
            let digits = if matches!(shape, Shape::Time) { 0 } else { 6 };
            match text.parse::<jiff::Timestamp>() {
                Ok(time) => Ok(Some(format!("{time:.digits$}").into())),
                Err(_) => Err(format!(
                    "expected a time such as 2030-01-31T12:00:00Z, found {}",
                    quoted(text)
                )),
            }
        }
        (Shape::Base64, Value::String(text)) => {
            let joined = text.replace(['\r', '\n'], "");
            // The value may be a secret, so the message leaves it out.
            match STANDARD.decode(&joined) {
                Ok(_) => Ok(Some(joined.into())),
                Err(_) => Err(hints::NOT_BASE64.into()),
            }
        }
        _ => Err(hints::wrong_type(shape, value)),
    }
}
