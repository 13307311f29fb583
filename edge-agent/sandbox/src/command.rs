//! Guests that run once, from start to exit.

use std::sync::Arc;

use wasmtime::InstancePre;
use wasmtime_wasi::p2::bindings::CommandPre;

use crate::Exit;
use crate::container::Container;
use crate::instance::{State, new_store};

pub(crate) async fn run_component(
    container: &Arc<Container>,
    pre: &CommandPre<State>,
) -> Result<Exit, Exit> {
    let mut store = new_store(container)?;
    let command = pre.instantiate_async(&mut store).await.map_err(Exit::from_start)?;
    let result = command.wasi_cli_run().call_run(&mut store).await.map_err(Exit::from_run)?;
    Ok(Exit::Code(result.is_err().into()))
}

pub(crate) async fn run_module(
    container: &Arc<Container>,
    pre: &InstancePre<State>,
) -> Result<Exit, Exit> {
    let mut store = new_store(container)?;
    let instance = pre.instantiate_async(&mut store).await.map_err(Exit::from_start)?;
    let start =
        instance.get_typed_func::<(), ()>(&mut store, "_start").map_err(Exit::from_start)?;
    start.call_async(&mut store, ()).await.map_err(Exit::from_run)?;
    Ok(Exit::Code(0))
}
