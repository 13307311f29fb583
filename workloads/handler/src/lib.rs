//! A `wasi:http` handler. Skerry serves it on the container's port, one instance a request.
//!
//! | Path         | Answer                                                         |
//! |--------------|----------------------------------------------------------------|
//! | `/echo`      | The request's body                                             |
//! | `/fetch?URL` | What an outgoing request to the URL gives, or 502              |
//! | `/sleep?MS`  | `slept`, after that many milliseconds                          |
//! | `/alloc?MIB` | `allocated`, after taking that much memory                     |
//! | `/trap`      | None: the handler crashes. `/trap?late` crashes in mid-answer  |
//! | any other    | `Hello from a handler` or `$GREETING`, the pod's name and path |

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::time::Duration;

use wasip2::exports::wasi::http::incoming_handler::Guest;
use wasip2::http::types::{
    Fields, IncomingRequest, OutgoingBody, OutgoingResponse, ResponseOutparam,
};

struct Handler;

wasip2::http::proxy::export!(Handler);

impl Guest for Handler {
    fn handle(request: IncomingRequest, reply: ResponseOutparam) {
        let target = request.path_with_query().unwrap_or_default();
        let (status, text) = answer(&request, &target)
            .unwrap_or_else(|error| (502, format!("{error}\n").into_bytes()));

        let response = OutgoingResponse::new(Fields::new());
        response.set_status_code(status).expect("the status is valid");
        let body = response.body().expect("it is taken only once");
        ResponseOutparam::set(reply, Ok(response));
        let mut stream = body.write().expect("it is taken only once");
        let sent = stream.write_all(&text).and_then(|()| Write::flush(&mut stream));
        drop(stream);
        if target == "/trap?late" {
            crash();
        }
        if sent.is_ok() {
            OutgoingBody::finish(body, None).expect("no length was promised");
        }
    }
}

fn answer(request: &IncomingRequest, target: &str) -> io::Result<(u16, Vec<u8>)> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let number = || query.parse::<usize>().map_err(io::Error::other);
    let text = match path {
        "/fetch" => return web::fetch(query),
        "/echo" => {
            let body = request.consume().expect("it is taken only once");
            let mut bytes = Vec::new();
            body.stream().expect("it is taken only once").read_to_end(&mut bytes)?;
            return Ok((200, bytes));
        }
        "/sleep" => {
            std::thread::sleep(Duration::from_millis(number()? as u64));
            "slept\n".to_owned()
        }
        "/alloc" => {
            black_box(vec![1_u8; number()? << 20]);
            "allocated\n".to_owned()
        }
        "/trap" if query.is_empty() => crash(),
        _ => {
            let var = |name, default: &str| std::env::var(name).unwrap_or(default.to_owned());
            let greeting = var("GREETING", "Hello from a handler");
            format!("{greeting}\npod: {}\npath: {target}\n", var("POD_NAME", "unknown"))
        }
    };
    Ok((200, text.into_bytes()))
}

#[inline(never)]
fn crash() -> ! {
    core::arch::wasm32::unreachable()
}
