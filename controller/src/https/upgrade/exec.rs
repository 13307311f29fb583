//! `exec`: a command's standard streams and its exit, each on a channel.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use http::request::Parts;
use serde_json::{Value, json};
use skerry_io::{Duplex, read_record};
use skerry_objects::Status;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::decode;
use skerry_protocol::tunnel::Output;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::channel::{self, Channel, Outlet};
use super::terminal::{self, Ending, Terminal};
use super::wire::Wire;
use super::{Offer, connected, spdy};
use crate::https::Client;
use crate::https::listener::Connection;
use crate::https::response::Response;
use crate::json::to_bytes;

const V4: &str = "v4.channel.k8s.io";
const V5: &str = "v5.channel.k8s.io";
/// As SPDY names them, in the order in which a WebSocket numbers them.
const CHANNELS: [&str; 4] = ["stdin", "stdout", "stderr", "error"];
const STREAMS_WITHIN: Duration = Duration::from_secs(30);
/// What a shell reports for Ctrl-C.
const INTERRUPTED: i32 = 130;

type Channels = HashMap<String, Channel>;

pub(in crate::https) async fn exec(
    client: &Client,
    connection: &Connection,
    head: &mut Parts,
    request: Request,
) -> Result<Response, Status> {
    let offer = Offer::of(head, &[V5, V4], &[V5, V4])?;
    let tty = request.flag("tty");
    let asked =
        |name: &&str| *name == "error" || (request.flag(name) && !(tty && *name == "stderr"));
    let wanted: Vec<_> = CHANNELS.into_iter().filter(asked).collect();
    let duplex = connected(client.call(Request { method: Method::Post, ..request }).await)?;
    let websocket = offer.key.is_some();
    Ok(offer.accept(client, connection, move |wire| async move {
        if websocket {
            over_websocket(wire, &wanted, duplex, tty).await;
        } else {
            over_spdy(wire, &wanted, duplex, tty).await;
        }
    }))
}

async fn over_websocket(wire: Wire, wanted: &[&str], duplex: Duplex, tty: bool) {
    let (channels, sort) = channel::numbered(wire, CHANNELS.len() as u8);
    let named = CHANNELS.into_iter().zip(channels).filter(|(name, _)| wanted.contains(name));
    let channels: Channels = named.map(|(name, channel)| (name.to_owned(), channel)).collect();
    // Some clients wait for this empty message before they write.
    if let Some(first) = CHANNELS[1..].iter().find_map(|name| channels.get(*name)) {
        first.output.send(&[]).await;
    }
    tokio::select! {
        () = sort => {}
        () = run(channels, duplex, tty) => {}
    }
}

async fn over_spdy(wire: Wire, wanted: &[&str], duplex: Duplex, tty: bool) {
    let (sender, mut opened) = mpsc::channel(1);
    let accepting = spdy::accept(wire, sender);
    let gather = async move {
        let mut channels = Channels::new();
        // With a terminal comes a stream of its sizes, which are of no use here.
        for _ in 0..wanted.len() + usize::from(tty) {
            let (mut headers, channel) = opened.recv().await?;
            if let Some(name) = headers.remove("streamtype").filter(|it| wanted.contains(&&**it)) {
                channels.insert(name, channel);
            }
        }
        Some(channels)
    };
    let running = async {
        if let Ok(Some(channels)) = tokio::time::timeout(STREAMS_WITHIN, gather).await {
            run(channels, duplex, tty).await;
        }
    };
    tokio::select! {
        _ = accepting => {}
        () = running => {}
    }
}

async fn run(mut channels: Channels, duplex: Duplex, tty: bool) {
    let stdin = channels.remove("stdin");
    let [stdout, stderr, error] =
        ["stdout", "stderr", "error"].map(|name| channels.remove(name).map(|it| it.output));
    let (mut from_pod, mut to_pod) = tokio::io::split(duplex);
    let screen = stdout.as_ref().filter(|_| tty);
    let exit = tokio::select! {
        exit = relay(&mut from_pod, stdout.as_ref(), stderr.as_ref(), tty) => exit,
        () = feed(stdin, &mut to_pod, screen) => Ok(INTERRUPTED),
    };
    if let Some(error) = &error {
        error.send(&to_bytes(&outcome(exit))).await;
    }
    for outlet in [stdout, stderr, error].into_iter().flatten() {
        outlet.finish().await;
    }
}

/// Gives the exit code.
async fn relay(
    from_pod: &mut (impl AsyncRead + Unpin),
    stdout: Option<&Outlet>,
    stderr: Option<&Outlet>,
    tty: bool,
) -> io::Result<i32> {
    loop {
        let record = read_record(from_pod).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        let (outlet, bytes) = match decode(&record).map_err(io::Error::other)? {
            Output::Exit(code) => return Ok(code),
            Output::Stdout(bytes) | Output::Stderr(bytes) if tty => {
                (stdout, terminal::shown(&bytes).into())
            }
            Output::Stdout(bytes) => (stdout, bytes),
            Output::Stderr(bytes) => (stderr, bytes),
        };
        if let Some(outlet) = outlet {
            outlet.send(&bytes).await;
        }
    }
}

/// Returns only for Ctrl-C at a terminal. A command may well end without reading its input.
async fn feed(
    stdin: Option<Channel>,
    to_pod: &mut (impl AsyncWrite + Unpin),
    screen: Option<&Outlet>,
) {
    if let Some(Channel { mut input, .. }) = stdin {
        let mut terminal = Terminal::default();
        while let Some(bytes) = input.recv().await {
            let Some(screen) = screen else {
                let _ = to_pod.write_all(&bytes).await;
                continue;
            };
            let typed = terminal.press(&bytes);
            screen.send(&typed.echo).await;
            let _ = to_pod.write_all(&typed.input).await;
            match typed.ending {
                Some(Ending::Interrupt) => return,
                Some(Ending::OfInput) => drop(to_pod.shutdown().await),
                None => {}
            }
        }
    }
    let _ = to_pod.shutdown().await;
    std::future::pending().await
}

fn outcome(exit: io::Result<i32>) -> Value {
    match exit {
        Ok(0) => json!({ "metadata": {}, "status": "Success" }),
        Ok(code) => json!({
            "metadata": {},
            "status": "Failure",
            "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code {code}"),
            // Clients read the code as one byte, and take zero for success.
            "details": { "causes": [{ "reason": "ExitCode", "message": u8::try_from(code).unwrap_or(u8::MAX).to_string() }] },
        }),
        Err(error) => {
            Status::new(500, "InternalError", format!("the command broke off: {error}")).to_json()
        }
    }
}
