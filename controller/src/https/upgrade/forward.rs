//! `portforward`. Each connection has a channel for its data, and one for why it could not be opened.

use std::collections::HashMap;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::request::Parts;
use skerry_io::Duplex;
use skerry_objects::Status;
use skerry_protocol::api::{Method, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::channel::{self, Channel};
use super::wire::{READ_BYTES, Wire};
use super::{Offer, connected, refusal, spdy};
use crate::https::Client;
use crate::https::listener::Connection;
use crate::https::response::Response;

const STREAMS: &str = "portforward.k8s.io";
const TUNNELLED: &str = "SPDY/3.1+portforward.k8s.io";
/// One connection to each port in the query, and no more.
const NUMBERED: &str = "v4.channel.k8s.io";
/// Each takes two of a WebSocket's channel numbers.
const MAX_PORTS: usize = 127;
/// Connections of one client, open or half announced. SPDY's own limit misses those that were reset.
const MAX_CONNECTIONS: usize = 256;

/// The pod that one client forwards to. Each connection is authorized anew.
struct Destination {
    client: Client,
    request: Request,
}

pub(in crate::https) async fn port_forward(
    client: &Client,
    connection: &Connection,
    head: &mut Parts,
    mut request: Request,
) -> Result<Response, Status> {
    let offer = Offer::of(head, &[TUNNELLED, NUMBERED], &[STREAMS])?;
    let ports = (offer.protocol == NUMBERED).then(|| ports(&request)).transpose()?;
    (request.method, request.query) = (Method::Post, Vec::new());
    let trial = client.call(request.clone().with_param("dryRun", "All")).await;
    if trial.code != 200 {
        return Err(refusal(&trial));
    }
    let pod = Destination { client: client.clone(), request };
    Ok(offer.accept(client, connection, move |wire| async move {
        match ports {
            Some(ports) => pod.over_numbered(wire, &ports).await,
            None => pod.over_spdy(wire).await,
        }
    }))
}

fn ports(request: &Request) -> Result<Vec<u16>, Status> {
    let lists = request.query.iter().filter(|(name, _)| name == "ports");
    let ports: Result<Vec<_>, _> =
        lists.flat_map(|(_, list)| list.split(',')).map(str::parse).collect();
    ports.ok().filter(|ports| (1..=MAX_PORTS).contains(&ports.len())).ok_or_else(|| {
        Status::bad_request(format!("ports must list from 1 to {MAX_PORTS} port numbers"))
    })
}

impl Destination {
    async fn over_numbered(&self, wire: Wire, ports: &[u16]) {
        let (channels, sort) = channel::numbered(wire, 2 * ports.len() as u8);
        let (mut channels, connections) = (channels.into_iter(), FuturesUnordered::new());
        for port in ports {
            let (Some(data), Some(error)) = (channels.next(), channels.next()) else { break };
            data.output.send(&port.to_le_bytes()).await;
            error.output.send(&port.to_le_bytes()).await;
            connections.push(self.connect(port.to_string(), data, error));
        }
        tokio::select! {
            () = sort => {}
            () = connections.collect() => {}
        }
    }

    async fn over_spdy(&self, wire: Wire) {
        let (sender, mut opened) = mpsc::channel(1);
        let accepting = spdy::accept(wire, sender);
        let pairing = async {
            let (mut halves, mut connections) = (HashMap::new(), FuturesUnordered::new());
            while halves.len() + connections.len() <= MAX_CONNECTIONS {
                let (mut headers, channel) = tokio::select! {
                    Some(stream) = opened.recv() => stream,
                    Some(()) = connections.next() => continue,
                    else => break,
                };
                let [id, port, kind] = ["requestid", "port", "streamtype"]
                    .map(|name| headers.remove(name).unwrap_or_default());
                match halves.remove(&id) {
                    Some(error) if kind == "data" => {
                        connections.push(self.connect(port, channel, error))
                    }
                    Some(data) => connections.push(self.connect(port, data, channel)),
                    None => drop(halves.insert(id, channel)),
                }
            }
        };
        tokio::select! {
            _ = accepting => {}
            () = pairing => {}
        }
    }

    async fn connect(&self, port: String, data: Channel, error: Channel) {
        let Channel { input, output, reset } = data;
        let _done = (reset.clone().drop_guard(), error.reset.drop_guard());
        drop(error.input);
        let opened =
            connected(self.client.call(self.request.clone().with_param("port", &port)).await);
        if let Err(status) = &opened {
            error.output.send(format!("cannot forward port {port}: {status}").as_bytes()).await;
        }
        // kubectl gives up all its connections at an error, so a later failure only ends this one.
        error.output.finish().await;
        match opened {
            Ok(duplex) => drop(reset.run_until_cancelled(copy(duplex, input, &output)).await),
            Err(_) => output.finish().await,
        }
    }
}

async fn copy(duplex: Duplex, mut input: mpsc::Receiver<bytes::Bytes>, output: &channel::Outlet) {
    let (mut from_pod, mut to_pod) = tokio::io::split(duplex);
    let up = async move {
        while let Some(bytes) = input.recv().await {
            to_pod.write_all(&bytes).await?;
        }
        to_pod.shutdown().await
    };
    let down = async {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(count @ 1..) = from_pod.read(&mut buffer).await {
            output.send(&buffer[..count]).await;
        }
        output.finish().await;
    };
    // No client goes on writing once the pod has ended its side, and some cannot say that they stopped.
    let up = async {
        let _ = up.await;
        std::future::pending().await
    };
    tokio::select! {
        () = up => {}
        () = down => {}
    }
}
