//! `wasi:sockets/ip-name-lookup`.

use std::net::IpAddr;
use std::pin::Pin;

use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone, maybe_done};
use skerry_podnet::NetError;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::{self, ResolveAddressStream};
use wasmtime_wasi::p2::bindings::sockets::network::{ErrorCode, IpAddress, Network};
use wasmtime_wasi::p2::{DynPollable, Pollable, SocketResult};

use super::{Sockets, Tag, code, no_wait};

type Answer = Result<std::vec::IntoIter<IpAddr>, NetError>;

pub(super) struct Lookup(MaybeDone<BoxFuture<'static, Answer>>);

impl Lookup {
    fn answer(&mut self) -> Option<&mut Answer> {
        let _ = self.0.poll_unpin(&mut no_wait());
        Pin::new(&mut self.0).output_mut()
    }
}

impl Tag for ResolveAddressStream {
    type Ours = Lookup;
}

#[async_trait::async_trait]
impl Pollable for Lookup {
    async fn ready(&mut self) {
        (&mut self.0).await;
    }
}

impl ip_name_lookup::Host for Sockets<'_> {
    fn resolve_addresses(
        &mut self,
        _: Resource<Network>,
        name: String,
    ) -> SocketResult<Resource<ResolveAddressStream>> {
        let net = self.net.clone();
        let answer = async move { net.resolve(&name).await.map(Vec::into_iter) };
        let mut lookup = Lookup(maybe_done(answer.boxed()));
        if let Some(Err(NetError::InvalidAddress)) = lookup.answer() {
            return Err(ErrorCode::InvalidArgument.into());
        }
        Ok(self.push(lookup)?)
    }
}

impl ip_name_lookup::HostResolveAddressStream for Sockets<'_> {
    fn resolve_next_address(
        &mut self,
        this: Resource<ResolveAddressStream>,
    ) -> SocketResult<Option<IpAddress>> {
        match self.get(&this)?.answer().ok_or(ErrorCode::WouldBlock)? {
            Ok(addresses) => Ok(addresses.next().map(IpAddress::from)),
            Err(error) => Err(code(*error).into()),
        }
    }

    fn subscribe(
        &mut self,
        this: Resource<ResolveAddressStream>,
    ) -> wasmtime::Result<Resource<DynPollable>> {
        self.pollable(this)
    }

    fn drop(&mut self, this: Resource<ResolveAddressStream>) -> wasmtime::Result<()> {
        self.delete(this)
    }
}
