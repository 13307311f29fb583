//! `wasi:sockets/ip-name-lookup`.

use std::net::IpAddr;

use skerry_podnet::NetError;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::{self, ResolveAddressStream};
use wasmtime_wasi::p2::bindings::sockets::network::{ErrorCode, IpAddress, Network};
use wasmtime_wasi::p2::{DynPollable, Pollable, SocketResult};

use super::attempt::Attempt;
use super::{Quota, Sockets, Tag, code};

/// Four bytes for each character of the longest name. Converting takes time that grows with it.
const MAX_NAME_BYTES: usize = 1024;

pub(super) struct Lookup {
    answer: Attempt<Result<std::vec::IntoIter<IpAddr>, NetError>>,
    _share: Quota,
}

impl Tag for ResolveAddressStream {
    type Ours = Lookup;
}

#[async_trait::async_trait]
impl Pollable for Lookup {
    async fn ready(&mut self) {
        self.answer.finished().await;
    }
}

impl ip_name_lookup::Host for Sockets<'_> {
    fn resolve_addresses(
        &mut self,
        _: Resource<Network>,
        name: String,
    ) -> SocketResult<Resource<ResolveAddressStream>> {
        if name.len() > MAX_NAME_BYTES {
            return Err(ErrorCode::InvalidArgument.into());
        }
        let share = self.quota.share().ok_or(ErrorCode::TemporaryResolverFailure)?;
        // This does IDNA, and reads `127.1` as C does. The network judges whatever it refuses.
        let name = url::Host::parse(&name).map_or(name, |host| host.to_string());
        let net = self.net.clone();
        let mut answer =
            Attempt::start(async move { net.resolve(&name).await.map(Vec::into_iter) });
        if let Some(Err(NetError::InvalidAddress)) = answer.outcome() {
            return Err(ErrorCode::InvalidArgument.into());
        }
        Ok(self.push(Lookup { answer, _share: share })?)
    }
}

impl ip_name_lookup::HostResolveAddressStream for Sockets<'_> {
    fn resolve_next_address(
        &mut self,
        this: Resource<ResolveAddressStream>,
    ) -> SocketResult<Option<IpAddress>> {
        match self.get(&this)?.answer.outcome().ok_or(ErrorCode::WouldBlock)? {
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
