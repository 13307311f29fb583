//! The demo web service: answers with the pod's name, address and node.
//!
//! It listens on `$PORT`, or 80. `$GREETING` replaces the first line of the answer.

use std::net::TcpListener;
use std::{env, io};

fn main() -> io::Result<()> {
    let var = |name, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    let page = format!(
        "{}\npod: {}\nip: {}\nnode: {}\n",
        var("GREETING", "Hello from Skerry"),
        var("POD_NAME", "unknown"),
        var("POD_IP", "unknown"),
        var("NODE_NAME", "unknown"),
    );
    let port: u16 = var("PORT", "80").parse().map_err(|_| io::Error::other("PORT is no port"))?;
    let listener = TcpListener::bind(("0.0.0.0", port))?;
    println!("listening on port {port}");
    web::serve(&listener, |request| match request.method {
        "GET" | "HEAD" => (200, page.clone().into_bytes()),
        _ => (405, b"only GET is served\n".to_vec()),
    })
}
