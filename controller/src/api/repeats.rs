//! Finds a key that a JSON body gives twice, of which a parser silently keeps the last.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use skerry_objects::Problem;

pub(super) fn first_in(body: &[u8]) -> Option<Problem> {
    let mut path = serde_json::from_slice::<Repeat>(body).ok()?.0?;
    let message = format!("duplicate field {:.80?}", path.first()?.trim_start_matches('.'));
    path.reverse();
    Some(Problem::new(path.concat().trim_start_matches('.'), message))
}

/// The steps to the key, the last one first.
struct Repeat(Option<Vec<String>>);

impl Repeat {
    fn note(&mut self, inner: Repeat, step: impl FnOnce() -> String) {
        if let (None, Some(mut path)) = (&self.0, inner.0) {
            path.push(step());
            self.0 = Some(path);
        }
    }
}

impl<'de> Deserialize<'de> for Repeat {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self(None))
    }
}

macro_rules! scalars {
    ($($visit:ident($($type:ty)?)),*) => {$(
        fn $visit<E: de::Error>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Repeat {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit()
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        let mut index = 0;
        while let Some(inner) = items.next_element()? {
            self.note(inner, || format!("[{index}]"));
            index += 1;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = BTreeSet::new();
        while let Some((key, inner)) = entries.next_entry::<String, Self>()? {
            let inner = if seen.contains(&key) { Self(Some(Vec::new())) } else { inner };
            self.note(inner, || format!(".{key}"));
            seen.insert(key);
        }
        Ok(self)
    }
}
