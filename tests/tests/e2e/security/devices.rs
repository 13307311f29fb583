//! What the keys of one stolen device are good for. The test plays that device.

use std::io::Read;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use skerry_controller::Kubeconfig;
use skerry_io::{ApiClient, Connection, Credentials, Dial, Event};
use skerry_protocol::api::{Body, Method, Request};
use skerry_protocol::assignment::{Assignment, Data};
use skerry_protocol::initiator::Initiator;
use skerry_protocol::parcel::{Answer, Form, Want};
use skerry_protocol::status::{Cause, Moment, NodeStatus, Phase, PodEvent, PodStatus};
use skerry_protocol::stream::StreamId;
use skerry_protocol::{
    ConnectionId, Digest, Down, Frame, PodUid, Route, Topics, Up, capability, decode, encode,
    tunnel,
};
use skerry_tests::manifest::container;
use skerry_tests::{Cluster, Herd, PATIENCE, Proxy, ensure, eventually, prebuilt_guest};
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

use crate::support::pods::{launch, secret, server, with};
use crate::support::web;

/// A client without an agent's restraint.
struct Thief {
    connection: Connection,
    initiator: Initiator,
    topic: String,
}

impl Thief {
    async fn connect(device: &Credentials) -> Self {
        let (topics, id) = (Topics::new(&device.cluster.name), ConnectionId(fastrand::u64(..)));
        let topic = topics.topic(&Route::Up(device.identity.clone(), id));
        let dial = Dial {
            broker: device.broker.clone(),
            detour: Default::default(),
            login: device.login.clone(),
            client_id: format!("{}_{id}", device.identity),
            keep_alive: PATIENCE,
            timeout: PATIENCE,
            will_topic: topic.clone(),
            subscriptions: vec![topics.topic(&Route::Down(device.identity.clone(), id))],
            queue: 4096,
            in_flight: 4096,
        };
        let initiator =
            Initiator::new(topic.clone(), device.key.clone(), device.cluster.session_key);
        let mut thief =
            Self { connection: Connection::open(&dial).await.unwrap(), initiator, topic };
        let handshake = thief.initiator.tick(Duration::ZERO, 0).unwrap();
        thief.connection.publisher().frames(&thief.topic, handshake);
        while thief.next().await != Event::Established {}
        thief
    }

    async fn next(&mut self) -> Event {
        loop {
            let incoming = timeout(PATIENCE, self.connection.recv()).await.unwrap().unwrap();
            let frame = decode(&incoming.payload).unwrap();
            if let Some(event) = self.initiator.receive(frame, Duration::ZERO, 0) {
                return event;
            }
        }
    }

    fn send(&mut self, message: &Up) {
        self.connection.publisher().frames(&self.topic, self.initiator.seal(message).unwrap());
    }

    async fn ask<T>(&mut self, message: Up, pick: impl Fn(Down) -> Option<T>) -> T {
        self.send(&message);
        loop {
            if let Event::Message(answer) = self.next().await
                && let Some(picked) = pick(answer)
            {
                return picked;
            }
        }
    }

    /// Says hello as a node that takes pods.
    async fn assignment(&mut self, (device, hello): &(Credentials, Up)) -> Assignment {
        let Up::Hello(mut hello) = hello.clone() else { panic!() };
        hello.capabilities = [capability::PODS, capability::INGRESS].map(String::from).into();
        (hello.allocatable.pods, hello.allocatable.containers) = (1, 1);
        let verified = |answer| match answer {
            Down::Assignment(signed) => {
                signed.verify(&device.cluster.signing_key).ok().filter(|it| !it.pods.is_empty())
            }
            _ => None,
        };
        self.ask(Up::Hello(hello), verified).await
    }
}

/// The node `herd-0`, with one pod that mounts the Secret `own`.
fn stolen_device(cluster: &Cluster) -> (Credentials, Up) {
    let mut herd = Herd::join(cluster, 1);
    herd.connect();
    cluster.wait_for_node("herd-0", true);
    cluster.push_prebuilt("hello");
    cluster.apply(secret("own", json!({ "word": "x".repeat(100_000) })));
    let reads = json!({ "envFrom": [{ "secretRef": { "name": "own" } }] });
    launch(
        cluster,
        "own",
        with(container("hello:v1", &[]), reads),
        json!({ "nodeName": "herd-0" }),
    );
    herd.device(0)
}

fn image(guest: &str) -> Digest {
    Digest::of(&std::fs::read(prebuilt_guest(guest)).unwrap())
}

/// Says that the pod has failed, with as many events as a status holds.
fn slander(uid: PodUid, sequence: u64) -> Up {
    let cause = |number| Cause::new("Slander", format!("{sequence} {number}"));
    let (first, last) = (Moment(0), Moment(0));
    let event =
        |number| PodEvent { pod: uid, warning: true, cause: cause(number), count: 1, first, last };
    let (initialized, ready, containers) = (true, false, Vec::new());
    let pod = PodStatus {
        uid,
        phase: Phase::Pending,
        initialized,
        ready,
        cause: Some(cause(0)),
        containers,
    };
    let (pods, events) = (vec![pod], (0..64).map(event).collect());
    Up::Status(NodeStatus { sequence, pods, events, ..NodeStatus::default() })
}

#[test]
fn a_stolen_device_reads_and_reports_only_what_is_its_own() {
    let (cluster, _agent) = web::one_node();
    cluster.apply(secret("other", json!({ "word": "heron" })));
    let reads = json!({ "envFrom": [{ "secretRef": { "name": "other" } }] });
    launch(&cluster, "other", server(8080, reads), json!({ "nodeName": "solo" }));
    cluster.apply(secret("tls", json!({ "tls.crt": "c", "tls.key": "k" })));
    let backend = json!({ "service": { "name": "web", "port": { "number": 80 } } });
    cluster.apply(json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": { "name": "web" },
        "spec": { "defaultBackend": backend, "tls": [{ "secretName": "tls" }] },
    }));
    let other: PodUid = cluster.ready_pods("other", 1)[0].text("/metadata/uid").parse().unwrap();
    let stolen = stolen_device(&cluster);

    Runtime::new().unwrap().block_on(async {
        let mut thief = Thief::connect(&stolen.0).await;
        let assignment = thief.assignment(&stolen).await;
        let own = assignment.pods[0].sources[0].1;
        // Even with the digests, which it is never told.
        let document =
            |word: String| Digest::of(&encode(&Data::from([("word".into(), word.into())])));
        assert_eq!(own, document("x".repeat(100_000)));
        for (digest, wasm, allowed) in
            [(own, "hello", true), (document("heron".into()), "toolbox", false)]
        {
            let is_sent = |answer| match answer {
                Down::Chunk { .. } => Some(true),
                Down::Missing { .. } => Some(false),
                Down::Offer(offer) => Some(!matches!(offer.answer, Answer::Unavailable(_))),
                _ => None,
            };
            assert_eq!(thief.ask(Up::Fetch { digest, offset: 0 }, is_sent).await, allowed);
            let want = Want { image: image(wasm), form: Form::Wasm { base: None } };
            let is_offered = |answer| match &answer {
                Down::Offer(offer) if offer.want == want && offer.answer != Answer::Preparing => {
                    is_sent(answer)
                }
                _ => None,
            };
            assert_eq!(thief.ask(Up::Want(want.clone()), is_offered).await, allowed);
        }
        let request = Request::new(Method::Get, "/api/v1/secrets");
        let code = |answer| {
            if let Down::Response { response, .. } = answer {
                Some((response.code, response.body))
            } else {
                None
            }
        };
        let (code, Body::Whole(_)) =
            thief.ask(Up::Request { id: StreamId::of_client(0), request }, code).await
        else {
            panic!()
        };
        assert_eq!(code, 403);

        // Its status names no site, so it is sent that again. It has claimed to serve Ingress.
        let site = |answer| if let Down::Site(signed) = answer { Some(signed) } else { None };
        let site = thief.ask(slander(other, 1), site).await.verify(&stolen.0.cluster.signing_key);
        assert_eq!(site.unwrap().plan.ingress, Default::default());
        let acknowledged = |answer| (answer == Down::StatusAck { sequence: 2 }).then_some(());
        thief.ask(slander(other, 2), acknowledged).await;
    });
    assert!(cluster.pods("other")[0].is_ready());
    assert_eq!(cluster.names("events --field-selector reason=Slander"), [""; 0]);
}

/// Everything at once, as fast as it goes, and with its downlink blocked. Returns what it has sent.
async fn flood(stolen: &(Credentials, Up), downlink: &Proxy, stop: &AtomicBool) -> u64 {
    let mut deaf = stolen.0.clone();
    deaf.broker.url = format!("mqtts://{}", downlink.address());
    let (mut deaf, mut loud) = (Thief::connect(&deaf).await, Thief::connect(&stolen.0).await);
    let pod = deaf.assignment(stolen).await.pods.remove(0);
    downlink.stall_after(0);
    let (publisher, mut sent) = (loud.connection.publisher(), 0);
    let drain = async { while loud.connection.recv().await.is_ok() {} };
    let storm = async {
        while !stop.load(Relaxed) {
            let (from, to) = ((pod.ip, 1), (pod.ip, 2));
            let [from, to] = [from, to].map(|(ip, port)| std::net::SocketAddrV4::new(ip, port));
            let transport = skerry_protocol::pod::Transport::Tcp;
            let dial = tunnel::Dial { transport, from, to, only_ready: false };
            let form = Form::Code { target: "none".into(), engine: sent.to_string() };
            let mut messages = vec![Up::Fetch { digest: pod.sources[0].1, offset: 0 }; 20];
            messages.extend([
                slander(pod.uid, sent),
                Up::Want(Want { image: image("hello"), form }),
                Up::Relay { id: StreamId::of_client(sent), dial },
                stolen.1.clone(),
            ]);
            // It speaks for the connection that does not read, through the one that does.
            for message in &messages {
                publisher.frames(&deaf.topic, deaf.initiator.seal(message).unwrap());
            }
            let noise = vec![7; 17_000].into();
            publisher.frames(&loud.topic, [Frame::Initiate { session: sent as u32, noise }]);
            sent += 25;
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        () = drain => panic!("the flood lost its connection"),
        () = storm => sent,
    }
}

#[test]
fn a_flood_from_one_device_under_a_memory_cap_leaves_the_others_ready() {
    const ROOM_KIB: u64 = 160 << 10;
    let (mut cluster, agent) = web::one_node();
    let address = web::start_server(&cluster, &agent, "web", 8080);
    let (instance, stolen) = (web::instance(address), stolen_device(&cluster));
    let cap = Some((cluster.controller.figure("status", "VmData") + ROOM_KIB) << 10);
    let controller = Pid::from_raw(cluster.controller.id() as i32);
    prlimit(controller, Resource::Data, Rlimit { current: cap, maximum: cap }).unwrap();

    let (downlink, stop) =
        (Proxy::start(cluster.scratch.new_address(), cluster.broker), AtomicBool::new(false));
    let (began, slanders) = (std::time::Instant::now(), "events --field-selector reason=Slander");
    let sent = std::thread::scope(|scope| {
        let flood =
            scope.spawn(|| Runtime::new().unwrap().block_on(flood(&stolen, &downlink, &stop)));
        let bystander = scope.spawn(|| {
            // The Node's writes show that the flood is arriving.
            eventually("the flood has spent its burst", || {
                let pod = cluster.pods("own").remove(0);
                let sequence = pod.text("/status/message").split(' ').next().unwrap().parse();
                ensure(sequence.is_ok_and(|sequence: u64| sequence > 25_000), pod)
            });
            web::start_server(&cluster, &agent, "during", 8081);
        });
        let outcome = bystander.join();
        stop.store(true, Relaxed);
        outcome.and(flood.join()).unwrap()
    });
    assert!(cluster.controller.is_running());
    let peak = cluster.controller.figure("status", "VmHWM");
    eprintln!("{sent} messages in {:?}; the controller's peak was {peak} KiB", began.elapsed());
    let lapses = "events --field-selector reason=NodeNotReady,involvedObject.name=solo";
    assert_eq!((cluster.list(lapses).len(), web::instance(address)), (0, instance));
    let allowed = 1000 + began.elapsed().as_secs() as usize;
    assert!((1000..=allowed).contains(&cluster.list(slanders).len()));
}

#[test]
fn the_broker_and_its_door_refuse_what_is_past_their_limits() {
    let cluster = Cluster::start();
    let (device, _) = Herd::join(&cluster, 1).device(0);
    let is_closed = async |thief: &mut Thief| {
        timeout(PATIENCE, thief.connection.recv()).await.unwrap().is_err()
    };
    Runtime::new().unwrap().block_on(async {
        let mut thieves = Vec::new();
        for _ in 0..17 {
            thieves.push(Thief::connect(&device).await);
        }
        assert!(is_closed(&mut thieves[0]).await);
        let ask = Up::AskKeys { held: Digest::of(b"") };
        thieves[1].ask(ask, |answer| matches!(answer, Down::Keys(_)).then_some(())).await;
        let large = Frame::Initiate { session: 1, noise: vec![0; 21 << 10].into() };
        thieves[1].connection.publisher().frames(&thieves[1].topic, [large]);
        assert!(is_closed(&mut thieves[1]).await);

        let config = std::fs::read(cluster.data_dir.join("admin.conf")).unwrap();
        let admin = Kubeconfig::parse(&config, None).unwrap().credentials;
        let admin = ApiClient::connect(&admin).await.unwrap();
        let post = Request::new(Method::Post, "/api/v1/namespaces/default/configmaps");
        let answer = admin.call(post.clone().with_body("", "[".repeat(100_000))).await.unwrap();
        assert_eq!(answer.code, 400, "{answer:?}");
        let refusal = admin.call(post.with_body("", vec![b' '; 9 << 20])).await.unwrap_err();
        assert!(refusal.to_string().contains("larger than 8 MiB"), "{refusal}");
    });

    // The oldest makes room long before its handshake would time out, and a user gets in behind them.
    let mut idle = Vec::from_iter((0..530).map(|_| TcpStream::connect(cluster.broker).unwrap()));
    idle[0].set_read_timeout(Some(Duration::from_secs(25))).unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    eventually("a user is let in", || cluster.skerry("get nodes").result());
    idle[529].set_nonblocking(true).unwrap();
    assert!(idle[529].read(&mut [0]).is_err());
}
