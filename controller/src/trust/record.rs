//! The rows in which tokens and devices are kept, as JSON with a version.

use std::ops::ControlFlow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use skerry_objects::Status;

use super::internal;
use crate::json::{Json, to_bytes};
use crate::store::Store;

/// A row without one is of this version too.
const VERSION: u32 = 1;

pub(crate) trait Record: Serialize + DeserializeOwned {
    /// What its rows start with. A name follows.
    const ROWS: &'static str;

    fn read(store: &Store, name: &str) -> Result<Option<Self>, Status> {
        let row = store.row(&format!("{}{name}", Self::ROWS))?;
        row.map(|bytes| parse(store, &bytes)).transpose()
    }

    /// Nothing is written when nothing changes.
    fn write(&self, store: &mut Store, name: &str) -> Result<(), Status> {
        let mut value = serde_json::to_value(self).map_err(internal)?;
        value.set("version", VERSION.into());
        let (row, bytes) = (format!("{}{name}", Self::ROWS), Some(to_bytes(&value)));
        if store.row(&row)? != bytes {
            store.set_row(row, bytes);
        }
        Ok(())
    }

    fn remove(store: &mut Store, name: &str) {
        store.set_row(format!("{}{name}", Self::ROWS), None);
    }

    /// For those that are named after nodes: forgets the ones whose node is gone.
    fn sweep(state: &mut crate::state::State) -> Result<(), Status> {
        for (name, _) in Self::all(&state.store)? {
            if name.parse().is_ok_and(|name| state.view.node(&name).is_none()) {
                Self::remove(&mut state.store, &name);
            }
        }
        Ok(())
    }

    /// Those that are committed, by name.
    fn all(store: &Store) -> Result<Vec<(String, Self)>, Status> {
        let mut all = Vec::new();
        store.scan(Self::ROWS, None, |row, bytes| {
            all.push(parse(store, bytes).map(|it| (row[Self::ROWS.len()..].to_owned(), it)));
            ControlFlow::Continue(())
        })?;
        all.into_iter().collect()
    }
}

fn parse<T: DeserializeOwned>(store: &Store, bytes: &[u8]) -> Result<T, Status> {
    let value = store.parse(bytes)?;
    if value["version"].count() > VERSION {
        return Err(internal("a later release wrote this record; upgrade the controller"));
    }
    serde_json::from_value(value).map_err(internal)
}
