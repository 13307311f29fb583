//! One sandbox for all tests, with each guest compiled once.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use rcgen::{CertifiedKey, KeyPair};
use skerry_podnet::{Network, PodConfig, PodNet, TcpStream};
use skerry_sandbox::{
    Config, Exit, LoadError, Options, Output, Program, Running, Sandbox, Stream, Target, compile,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(crate) const MIB: u64 = 1 << 20;

/// A certificate for `localhost` that the sandbox trusts.
pub(crate) static TRUSTED: LazyLock<CertifiedKey<KeyPair>> = LazyLock::new(certificate);
pub(crate) static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| {
    let extra_roots = vec![TRUSTED.cert.der().to_vec()];
    Sandbox::new(Options { threads: 2.try_into().ok(), extra_roots, proxy: None }).unwrap()
});
pub(crate) static HELLO: LazyLock<Program> = LazyLock::new(|| program("hello"));
pub(crate) static HANDLER: LazyLock<Program> = LazyLock::new(|| program("handler"));
pub(crate) static SOCKETS: LazyLock<Program> = LazyLock::new(|| program("sockets"));
pub(crate) static TOOLBOX: LazyLock<Program> = LazyLock::new(|| program("toolbox"));
pub(crate) static TOOLBOX_P1: LazyLock<Program> = LazyLock::new(|| program("toolbox-p1"));

pub(crate) fn certificate() -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap()
}

pub(crate) fn wasm(name: &str) -> Vec<u8> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../workloads/prebuilt");
    std::fs::read(dir.join(name).with_extension("wasm")).unwrap()
}

pub(crate) fn load(code: &[u8]) -> Result<Program, LoadError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, code).unwrap();
    SANDBOX.load(file.path())
}

fn program(name: &str) -> Program {
    load(&compile(&wasm(name), &Target::host()).unwrap()).unwrap()
}

#[derive(Default)]
struct Captured(Mutex<[Vec<u8>; 2]>);

impl Output for Captured {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        self.0.lock().unwrap()[stream as usize].extend(bytes);
    }
}

pub(crate) struct Guest {
    pub(crate) running: Running,
    output: Arc<Captured>,
}

impl Guest {
    pub(crate) fn text(&self, stream: Stream) -> String {
        String::from_utf8_lossy(&self.output.0.lock().unwrap()[stream as usize]).into_owned()
    }

    pub(crate) async fn exit(&self) -> Exit {
        soon(self.running.wait()).await
    }

    pub(crate) async fn printed(self, text: &str) -> Self {
        tokio::select! {
            () = until(async || self.text(Stream::Stdout).contains(text)) => self,
            exit = self.running.wait() => panic!("{exit}: {}", self.text(Stream::Stderr)),
        }
    }

    /// What it printed if it succeeded, and otherwise its error.
    pub(crate) async fn result(self) -> Result<String, String> {
        match self.exit().await {
            Exit::Code(0) => Ok(self.text(Stream::Stdout)),
            exit => Err(format!("{exit}: {}", self.text(Stream::Stderr))),
        }
    }

    #[track_caller]
    pub(crate) fn fails_with(self, text: &str) -> impl Future<Output = ()> {
        let caller = std::panic::Location::caller();
        async move {
            let result = self.result().await;
            assert!(
                result.as_ref().is_err_and(|error| error.contains(text)),
                "{caller}: {result:?}"
            );
        }
    }
}

/// A pod at 240.0.0.`number`.
pub(crate) struct Pod {
    pub(crate) network: Network,
    pub(crate) net: PodNet,
}

impl Pod {
    pub(crate) fn alone() -> Self {
        Self::on(&Network::new(), 1, "")
    }

    pub(crate) fn on(network: &Network, number: u8, grants: &str) -> Self {
        let mut config = PodConfig::new(Ipv4Addr::new(240, 0, 0, number), "default");
        config.egress = skerry_podnet::Grant::parse_list(grants).unwrap();
        Self { network: network.clone(), net: network.attach(config).unwrap() }
    }

    pub(crate) fn start(
        &self,
        program: &Program,
        line: &str,
        edit: impl FnOnce(&mut Config),
    ) -> Guest {
        let (mut config, output) = self.config(line);
        edit(&mut config);
        Guest { running: SANDBOX.start(program, config), output }
    }

    pub(crate) fn exec(&self, within: &Guest, line: &str) -> Guest {
        let (config, output) = self.config(line);
        Guest { running: SANDBOX.exec(&within.running, &TOOLBOX, config), output }
    }

    fn config(&self, line: &str) -> (Config, Arc<Captured>) {
        let output = Arc::new(Captured::default());
        let mut config = Config::new(self.net.clone(), output.clone());
        config.args =
            ["guest"].into_iter().chain(line.split_whitespace()).map(Into::into).collect();
        (config, output)
    }

    pub(crate) fn toolbox(&self, line: &str) -> Guest {
        self.start(&TOOLBOX, line, |_| {})
    }

    pub(crate) fn port(&self, port: u16) -> SocketAddrV4 {
        SocketAddrV4::new(self.net.ip(), port)
    }

    /// Connects to port 80, as soon as something listens there.
    pub(crate) async fn dial(&self) -> TcpStream {
        let mut stream = None;
        until(async || {
            stream = self.network.dial(self.port(80)).await.ok();
            stream.is_some()
        })
        .await;
        stream.unwrap()
    }

    pub(crate) async fn get(&self, path: &str) -> (u16, String) {
        get(self.dial().await, path).await
    }
}

pub(crate) async fn get(stream: TcpStream, path: &str) -> (u16, String) {
    exchange(stream, &format!("GET {path} HTTP/1.0\r\n\r\n")).await
}

/// Sends `request`, and returns the status and the raw body. No answer at all is status 0.
pub(crate) async fn exchange(mut stream: TcpStream, request: &str) -> (u16, String) {
    soon(stream.write_all(request.as_bytes())).await.unwrap();
    let mut response = Vec::new();
    // What came before a reset is the answer.
    let _ = soon(stream.read_to_end(&mut response)).await;
    let response = String::from_utf8(response).unwrap();
    let parts = response.split_once("\r\n\r\n");
    parts.map_or((0, String::new()), |(head, body)| (head[9..12].parse().unwrap(), body.to_owned()))
}

/// Fails the test where it would otherwise hang.
pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.unwrap()
}

pub(crate) async fn until(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}
