//! MQTT over a WebSocket, for networks that let out nothing but HTTPS. The door only opens it. The
//! embedded broker decides who is let in, within its own limits.

use http::request::Parts;
use hyper_util::rt::TokioIo;
use skerry_io::websocket::{self, MQTT, MQTT_IN_TLS, PIECE_BYTES};
use skerry_objects::Status;
use skerry_protocol::Digest;
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{Connection, Offer, Response};
use crate::broker::{Visitor, Wrapping};
use crate::https::listener::Stream;

pub(in crate::https) fn mqtt(
    broker: Option<&mpsc::Sender<Visitor>>,
    connection: &Connection,
    head: &mut Parts,
) -> Result<Response, Status> {
    let elsewhere = || Status::new(404, "NotFound", "this controller uses an outside broker");
    let (broker, offer) =
        (broker.ok_or_else(elsewhere)?.clone(), Offer::of(head, &[MQTT_IN_TLS, MQTT], &[])?);
    let (wrapping, most) = match (offer.protocol, connection.certificate.as_deref()) {
        (MQTT_IN_TLS, _) => (Wrapping::Tls, 2 * PIECE_BYTES),
        (_, None) => (Wrapping::Bare(None), 2 * PIECE_BYTES),
        (_, Some(der)) => {
            (Wrapping::Bare(Some(Digest::of(der))), skerry_io::MAX_PACKET_BYTES as usize)
        }
    };
    let (response, address) = (offer.agreement(), connection.address);
    connection.after_upgrade(async move {
        let Ok(upgraded) = offer.upgrade.await else { return };
        let Ok(parts) = upgraded.downcast::<TokioIo<Stream>>() else { return };
        let (Stream::Right(stream), early) = (parts.io.into_inner(), parts.read_buf.to_vec())
        else {
            return;
        };
        // MQTT has a keep-alive of its own, and the door's probes would cost a metered link megabytes.
        let _ = rustix::net::sockopt::set_socket_keepalive(stream.get_ref().0, false);
        let config = Some(websocket::config(most));
        let socket =
            WebSocketStream::from_partially_read(stream, early, Role::Server, config).await;
        let _ = broker.send(Visitor { socket: Box::new(socket), address, wrapping }).await;
    });
    Ok(response)
}
