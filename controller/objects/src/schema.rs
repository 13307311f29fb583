//! The shape of each kind, learned from k8s-openapi's types.
//!
//! Those types drop unknown fields and stop at the first bad one, so they cannot check a
//! manifest. But they tell a `Deserializer` what they expect. [`Probe`] offers them one of
//! everything and writes down what they ask for.

use serde::de::value::{Error, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};

#[derive(Debug, Default)]
pub(crate) enum Shape {
    #[default]
    Any,
    String,
    Bool,
    Int32,
    Int64,
    IntOrString,
    Quantity,
    Time,
    MicroTime,
    Base64,
    List(Box<Shape>),
    Map(Box<Shape>),
    Struct(&'static str, Vec<(&'static str, Shape)>),
}

impl Shape {
    pub(crate) fn metadata() -> &'static Shape {
        crate::Kind::Namespace.shape().field("metadata").unwrap_or(&Shape::Any)
    }

    /// The name of a struct's type in the Kubernetes API, such as `PodSpec`.
    pub(crate) fn name(&self) -> &'static str {
        if let Shape::Struct(name, _) = self { name } else { "" }
    }

    pub(crate) fn fields(&self) -> &[(&'static str, Shape)] {
        if let Shape::Struct(_, fields) = self { fields } else { &[] }
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Shape> {
        self.fields().iter().find(|(field, _)| *field == name).map(|(_, shape)| shape)
    }

    /// The shape of a list's items; any other shape is its own.
    pub(crate) fn item(&self) -> &Shape {
        if let Shape::List(item) = self { item } else { self }
    }
}

/// `T` must not contain itself.
pub(crate) fn shape_of<T: DeserializeOwned>() -> Shape {
    let mut shape = Shape::Any;
    // Probing depends on no input, and a test shows that it succeeds for every kind.
    match T::deserialize(Probe { shape: &mut shape, root: true }) {
        Ok(_) => shape,
        Err(_) => Shape::Any,
    }
}

struct Probe<'a> {
    shape: &'a mut Shape,
    root: bool,
}

impl<'a> Probe<'a> {
    fn of(shape: &'a mut Shape) -> Self {
        Self { shape, root: false }
    }
}

macro_rules! scalars {
    ($($method:ident: $shape:ident, $visit:ident($sample:expr);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            *self.shape = Shape::$shape;
            visitor.$visit($sample)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Probe<'_> {
    type Error = Error;

    scalars! {
        deserialize_any: IntOrString, visit_i32(0);
        deserialize_bool: Bool, visit_bool(false);
        deserialize_i32: Int32, visit_i32(0);
        deserialize_i64: Int64, visit_i64(0);
        deserialize_string: String, visit_str("");
        // Only `ByteString` asks for a borrowed string.
        deserialize_str: Base64, visit_str("");
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.shape = match name {
            "Quantity" => Shape::Quantity,
            "Time" => Shape::Time,
            "MicroTime" => Shape::MicroTime,
            _ => Shape::Any,
        };
        visitor.visit_newtype_struct(StrDeserializer::new("2000-01-01T00:00:00Z"))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut item = Shape::Any;
        let list = visitor.visit_seq(OneItem(Some(&mut item)));
        *self.shape = Shape::List(Box::new(item));
        list
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut entries = Vec::new();
        let map = visitor.visit_map(Entries { keys: &["key"], found: &mut entries });
        *self.shape =
            Shape::Map(Box::new(entries.pop().map(|(_, shape)| shape).unwrap_or_default()));
        map
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // It contains itself, and is checked where definitions are.
        if name == "JSONSchemaProps" {
            return visitor.visit_map(Entries { keys: &[], found: &mut Vec::new() });
        }
        // A resource insists on its own apiVersion and kind, so it is not offered samples of them.
        // A StatefulSet holds whole claims.
        let resource = self.root || name == "PersistentVolumeClaim";
        let (header, keys): (Vec<_>, Vec<_>) =
            fields.iter().partition(|&&field| resource && matches!(field, "apiVersion" | "kind"));
        let mut found = header.into_iter().map(|field| (field, Shape::String)).collect();
        let value = visitor.visit_map(Entries { keys: &keys, found: &mut found });
        *self.shape = Shape::Struct(name, found);
        value
    }

    serde::forward_to_deserialize_any! {
        i8 i16 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct enum
        identifier ignored_any
    }
}

struct OneItem<'a>(Option<&'a mut Shape>);

impl<'de> de::SeqAccess<'de> for OneItem<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.0.take().map(|shape| seed.deserialize(Probe::of(shape))).transpose()
    }
}

struct Entries<'a> {
    keys: &'a [&'static str],
    found: &'a mut Vec<(&'static str, Shape)>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.keys.first().map(|key| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let key = self
            .keys
            .split_off_first()
            .ok_or_else(|| de::Error::custom("a value without a key"))?;
        let mut shape = Shape::Any;
        let value = seed.deserialize(Probe::of(&mut shape));
        self.found.push((key, shape));
        value
    }
}

#[cfg(test)]
mod tests {
    use crate::Kind;

    #[test]
    fn every_kind_has_a_shape() {
        for kind in Kind::ALL {
            assert_eq!(kind.shape().name(), kind.name());
            assert_eq!(kind.shape().field("metadata").unwrap().name(), "ObjectMeta");
        }
    }
}
