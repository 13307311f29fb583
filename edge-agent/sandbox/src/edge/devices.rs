//! `skerry:edge/serial`, `gpio` and `i2c`.

use skerry_devices::gpio::{Bias, InputSettings, Output};
use skerry_devices::i2c::{Device, Operation};
use skerry_devices::serial::{Parity, Settings};
use wasmtime::component::Resource;
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};

use super::bindings::skerry::edge::{gpio, i2c, serial};
use super::{Answer, Calls, millis};

#[expect(unreachable_pub, reason = "the bindings export it")]
pub struct Port(skerry_devices::serial::Port);

#[expect(unreachable_pub, reason = "the bindings export it")]
pub struct Input(skerry_devices::gpio::Input);

#[async_trait::async_trait]
impl Pollable for Port {
    async fn ready(&mut self) {
        self.0.ready().await;
    }
}

#[async_trait::async_trait]
impl Pollable for Input {
    async fn ready(&mut self) {
        self.0.ready().await;
    }
}

impl serial::Host for Calls<'_> {}
impl gpio::Host for Calls<'_> {}
impl i2c::Host for Calls<'_> {}

impl serial::HostPort for Calls<'_> {
    async fn open(&mut self, name: String, settings: serial::Settings) -> Answer<Resource<Port>> {
        let serial::Settings { baud, data_bits, parity, stop_bits } = settings;
        let parity = match parity {
            serial::Parity::None => Parity::None,
            serial::Parity::Even => Parity::Even,
            serial::Parity::Odd => Parity::Odd,
        };
        let (edge, settings) = (self.edge, Settings { baud, data_bits, parity, stop_bits });
        let opened =
            async { skerry_devices::serial::Port::open(edge.claim(&name).await?, settings).await }
                .await;
        self.handle(opened.map(Port))
    }

    async fn read(
        &mut self,
        this: Resource<Port>,
        most: u32,
        timeout: Option<u32>,
    ) -> Answer<Vec<u8>> {
        let outcome = self.table.get_mut(&this)?.0.read(most as usize, timeout.map(millis)).await;
        self.answer(outcome)
    }

    async fn write(&mut self, this: Resource<Port>, data: Vec<u8>) -> Answer<()> {
        let outcome = self.table.get_mut(&this)?.0.write(&data).await;
        self.answer(outcome)
    }

    async fn discard_input(&mut self, this: Resource<Port>) -> Answer<()> {
        let outcome = self.table.get_mut(&this)?.0.discard_input().await;
        self.answer(outcome)
    }

    async fn subscribe(&mut self, this: Resource<Port>) -> wasmtime::Result<Resource<DynPollable>> {
        subscribe(self.table, this)
    }

    async fn drop(&mut self, this: Resource<Port>) -> wasmtime::Result<()> {
        self.close(this)
    }
}

impl gpio::HostDigitalInPin for Calls<'_> {
    async fn open(
        &mut self,
        name: String,
        settings: gpio::InputSettings,
    ) -> Answer<Resource<Input>> {
        let bias = match settings.pull {
            gpio::Pull::AsIs => None,
            gpio::Pull::Up => Some(Bias::PullUp),
            gpio::Pull::Down => Some(Bias::PullDown),
            gpio::Pull::Floating => Some(Bias::Disabled),
        };
        let settings = InputSettings {
            bias,
            active_low: settings.active_low,
            debounce: millis(settings.debounce),
        };
        let edge = self.edge;
        let opened =
            async { skerry_devices::gpio::Input::open(edge.claim(&name).await?, settings).await }
                .await;
        self.handle(opened.map(Input))
    }

    async fn is_active(&mut self, this: Resource<Input>) -> Answer<bool> {
        let outcome = self.table.get_mut(&this)?.0.is_active().await;
        self.answer(outcome)
    }

    async fn next_edge(
        &mut self,
        this: Resource<Input>,
        timeout: Option<u32>,
    ) -> Answer<Option<gpio::Edge>> {
        let outcome = self.table.get_mut(&this)?.0.next_edge(timeout.map(millis)).await;
        self.answer(outcome.map(|edge| {
            edge.map(|it| gpio::Edge { rising: it.rising, nanoseconds: it.nanoseconds })
        }))
    }

    async fn subscribe(
        &mut self,
        this: Resource<Input>,
    ) -> wasmtime::Result<Resource<DynPollable>> {
        subscribe(self.table, this)
    }

    async fn drop(&mut self, this: Resource<Input>) -> wasmtime::Result<()> {
        self.close(this)
    }
}

impl gpio::HostDigitalOutPin for Calls<'_> {
    async fn open(
        &mut self,
        name: String,
        active_low: bool,
        active: bool,
    ) -> Answer<Resource<Output>> {
        let edge = self.edge;
        let opened =
            async { Output::open(edge.claim(&name).await?, active_low, active).await }.await;
        self.handle(opened)
    }

    async fn set_active(&mut self, this: Resource<Output>, active: bool) -> Answer<()> {
        let outcome = self.table.get_mut(&this)?.set(active).await;
        self.answer(outcome)
    }

    async fn drop(&mut self, this: Resource<Output>) -> wasmtime::Result<()> {
        self.close(this)
    }
}

impl i2c::HostDevice for Calls<'_> {
    async fn open(&mut self, name: String) -> Answer<Resource<Device>> {
        let edge = self.edge;
        let opened = async { Device::open(edge.claim(&name).await?).await }.await;
        self.handle(opened)
    }

    async fn transaction(
        &mut self,
        this: Resource<Device>,
        operations: Vec<i2c::Operation>,
    ) -> Answer<Vec<Vec<u8>>> {
        let operations = operations.into_iter().map(|operation| match operation {
            i2c::Operation::Read(count) => Operation::Read(count as usize),
            i2c::Operation::Write(bytes) => Operation::Write(bytes),
        });
        let outcome = self.table.get_mut(&this)?.transaction(operations.collect()).await;
        self.answer(outcome)
    }

    async fn drop(&mut self, this: Resource<Device>) -> wasmtime::Result<()> {
        self.close(this)
    }
}
