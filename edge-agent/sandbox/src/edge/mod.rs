//! `skerry:edge`. What a pod may do is for the caller's [`Edge`] to say.

mod devices;
mod messaging;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use skerry_devices::Claim;
use skerry_protocol::edge::{Code, Fault};
use wasmtime::component::{HasData, Linker, Resource, ResourceTable};

use self::bindings::skerry::edge::types::{self, Error, ErrorCode};
pub use self::messaging::Subscription;
use crate::instance::State;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../workloads/edge/wit",
        world: "skerry:edge/imports",
        imports: { default: async | trappable },
        with: {
            "wasi:io/poll": wasmtime_wasi::p2::bindings::io::poll,
            "skerry:edge/messaging.subscription": super::Subscription,
            "skerry:edge/serial.port": super::devices::Port,
            "skerry:edge/gpio.digital-in-pin": super::devices::Input,
            "skerry:edge/gpio.digital-out-pin": skerry_devices::gpio::Output,
            "skerry:edge/i2c.device": skerry_devices::i2c::Device,
        },
    });
}

/// One container's way to topics and devices.
#[async_trait::async_trait]
pub trait Edge: Send + Sync {
    async fn publish(&self, topic: &str, data: Bytes, is_durable: bool) -> Result<(), Fault>;
    fn subscribe(&self, filter: &str) -> Result<Subscription, Fault>;
    async fn claim(&self, device: &str) -> Result<Claim, Fault>;
    /// Is told of every error that the guest gets.
    fn report(&self, fault: &Fault);
}

/// Grants nothing.
pub(crate) struct Closed;

#[async_trait::async_trait]
impl Edge for Closed {
    async fn publish(&self, _: &str, _: Bytes, _: bool) -> Result<(), Fault> {
        Err(Code::Denied.with("no topic is granted"))
    }

    fn subscribe(&self, _: &str) -> Result<Subscription, Fault> {
        Err(Code::Denied.with("no topic is granted"))
    }

    async fn claim(&self, _: &str) -> Result<Claim, Fault> {
        Err(Code::Denied.with("no device is granted"))
    }

    fn report(&self, _: &Fault) {}
}

/// What one host call works on.
pub(crate) struct Calls<'a> {
    pub(crate) table: &'a mut ResourceTable,
    pub(crate) edge: &'a Arc<dyn Edge>,
}

struct HasCalls;

impl HasData for HasCalls {
    type Data<'a> = Calls<'a>;
}

/// An error goes to the guest, and a bad handle traps.
type Answer<T> = wasmtime::Result<Result<T, Error>>;

impl Calls<'_> {
    fn answer<T>(&self, outcome: Result<T, Fault>) -> Answer<T> {
        Ok(outcome.map_err(|fault| {
            self.edge.report(&fault);
            let code = match fault.code {
                Code::Denied => ErrorCode::Denied,
                Code::Invalid => ErrorCode::Invalid,
                Code::TooLarge => ErrorCode::TooLarge,
                Code::Full => ErrorCode::Full,
                Code::Busy => ErrorCode::Busy,
                Code::Gone => ErrorCode::Gone,
                Code::NoAcknowledge => ErrorCode::NoAcknowledge,
                Code::Io => ErrorCode::Io,
            };
            Error { code, message: fault.message }
        }))
    }

    fn handle<T: Send + 'static>(&mut self, outcome: Result<T, Fault>) -> Answer<Resource<T>> {
        let outcome = match outcome {
            Ok(opened) => Ok(self.table.push(opened)?),
            Err(fault) => Err(fault),
        };
        self.answer(outcome)
    }

    fn close<T: 'static>(&mut self, this: Resource<T>) -> wasmtime::Result<()> {
        Ok(self.table.delete(this).map(drop)?)
    }
}

impl types::Host for Calls<'_> {}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

pub(crate) fn add_to_linker(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    use self::bindings::skerry::edge::{gpio, i2c, messaging, serial};
    types::add_to_linker::<_, HasCalls>(linker, State::edge)?;
    messaging::add_to_linker::<_, HasCalls>(linker, State::edge)?;
    serial::add_to_linker::<_, HasCalls>(linker, State::edge)?;
    gpio::add_to_linker::<_, HasCalls>(linker, State::edge)?;
    i2c::add_to_linker::<_, HasCalls>(linker, State::edge)
}
