//! Pins the bytes of every wire type. Each sample's bytes stand in `golden.txt`. A line there never
//! changes after a release: add a sample and a line for each new variant.

use std::fmt::Debug;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::*;
use crate::assignment::*;
use crate::enrol::*;
use crate::keys::*;
use crate::parcel::*;
use crate::pod::*;
use crate::query::*;
use crate::rotation::*;
use crate::site::{Route, *};
use crate::status::*;
use crate::stream::*;
use crate::tunnel::*;
use crate::upkeep::{Orders, Report, Step, Upgrade};
use crate::*;

const DIGEST: Digest = Digest([0xd1; 32]);
const UID: PodUid = PodUid([0x1d; 16]);
const VERSION: Version = Version { epoch: 1, generation: 300 };
const TOTALS: Totals = Totals { sent: 1, received: 2, relayed: 4, written: 3 };
const ID: StreamId = StreamId(5);

fn s(text: &str) -> String {
    text.to_owned()
}

fn signer() -> SigningKey {
    SigningKey::from_seed(&[3; 32]).unwrap()
}

pub(crate) fn token() -> JoinToken {
    JoinToken {
        cluster: Cluster {
            name: "c".parse().unwrap(),
            session_key: PublicKey([1; 32]),
            signing_key: VerifyingKey([2; 32]),
        },
        broker: BrokerAccess {
            url: s("mqtts://b:1"),
            trust: Trust::Cluster(Anchor { subject: vec![3], public_key: vec![4] }),
        },
        id: "t".parse().unwrap(),
        secret: TokenSecret([5; 16]),
    }
}

fn pod_spec() -> PodSpec {
    let probe = |action| Probe {
        action,
        initial_delay_seconds: 1,
        period_seconds: 2,
        timeout_seconds: 3,
        success_threshold: 4,
        failure_threshold: 5,
        grace_seconds: Some(6),
    };
    let values = [
        Value::Text(s("t")),
        Value::Key { source: Source::Secret(s("s")), key: s("k"), optional: true },
        Value::Listing(Source::Annotations),
        Value::PodName,
        Value::PodNamespace,
        Value::PodUid,
        Value::PodIp,
        Value::NodeName,
        Value::HostIp,
        Value::NodeCpu { divisor: 7 },
        Value::NodeMemory { divisor: 8 },
    ];
    let container = Container {
        name: s("c"),
        role: Role::Main,
        image: Image { name: s("i"), digest: DIGEST },
        command: vec![s("m")],
        args: vec![s("a")],
        env_from: vec![EnvFrom {
            source: Source::ConfigMap(s("f")),
            prefix: s("p"),
            optional: false,
        }],
        env: values.map(|value| (s("e"), value)).into(),
        ports: vec![Port { transport: Transport::Udp, container: 80, host: Some(8080) }],
        requests: Amounts { cpu: Some(Millicores(9)), memory_bytes: None },
        limits: Amounts { cpu: None, memory_bytes: Some(10) },
        mounts: vec![Mount { volume: s("v"), path: s("/p"), sub_path: s("u"), read_only: true }],
        startup: Some(probe(Action::Tcp(PortRef::Number(11)))),
        readiness: None,
        liveness: Some(probe(Action::HttpGet {
            port: PortRef::Unknown(s("n")),
            path: s("/"),
            headers: vec![(s("h"), s("w"))],
        })),
        post_start: Some(Action::Exec(vec![s("x")])),
        pre_stop: Some(Action::Sleep { seconds: 12 }),
    };
    let volumes = [
        VolumeKind::EmptyDir { size_limit: Some(13), in_memory: true },
        VolumeKind::Projected(vec![
            Projection::All { source: Source::Labels, optional: true, mode: 0o644 },
            Projection::File { path: s("f"), value: Value::PodName, mode: 0o400 },
        ]),
        VolumeKind::HostPath { path: s("/h"), kind: HostPathKind::Directory },
    ];
    PodSpec {
        containers: vec![container],
        volumes: volumes.map(|kind| Volume { name: s("v"), kind }).into(),
        restart: RestartPolicy::OnFailure,
        grace_seconds: 30,
        priority: -2,
        lease_seconds: Some(60),
        egress: Grant::parse_list("h:1, 192.0.2.0/24:2").unwrap(),
        edge: edge::Edge::default(),
    }
}

fn status() -> NodeStatus {
    let cause = Cause::new("R", "m");
    let ended =
        Termination { exit_code: 137, cause: cause.clone(), span: Some((Moment(1), Moment(2))) };
    let states = [
        ContainerState::Waiting(cause.clone()),
        ContainerState::Running { since: Moment(3) },
        ContainerState::Terminated(ended.clone()),
    ];
    let container = |state| ContainerStatus {
        state,
        last: Some(ended.clone()),
        restarts: 4,
        started: true,
        ready: false,
        earlier_image: None,
    };
    NodeStatus {
        sequence: 5,
        now: Moment(6),
        assignment: Some(VERSION),
        site: None,
        pods: vec![PodStatus {
            uid: UID,
            phase: Phase::Running,
            initialized: true,
            ready: false,
            cause: None,
            containers: states.map(container).into(),
        }],
        events: vec![PodEvent {
            pod: UID,
            warning: true,
            cause,
            count: 7,
            first: Moment(8),
            last: Moment(9),
        }],
        pressures: vec![Pressure::Memory, Pressure::Disk],
        totals: TOTALS,
        vitals: Vitals { disk: Some((1, 2)), millidegrees: Some(-3), under_voltage: Some(true) },
        is_held: false,
    }
}

fn dial() -> Dial {
    let (from, to) = ("240.0.0.2:1".parse().unwrap(), "240.0.4.2:2".parse().unwrap());
    Dial { transport: Transport::Udp, from, to, only_ready: true }
}

fn plan() -> Plan {
    let ip = [240, 0, 4, 2].into();
    let port = ServicePort {
        transport: Transport::Tcp,
        port: 80,
        node_port: Some(30080),
        balanced: true,
        endpoints: vec![dial().to],
    };
    let addresses = [
        ServiceAddress::ClusterIp([248, 0, 0, 1].into()),
        ServiceAddress::Headless(vec![Member { ip, hostname: Some(s("h")) }]),
        ServiceAddress::Alias(s("a")),
    ];
    let service = |address| Service {
        ports: vec![port.clone()],
        affinity_seconds: Some(1),
        internal_local: true,
        publish_not_ready: true,
        ..Service::new("ns", "s", address)
    };
    let route = |path| Route {
        host: s("h"),
        path,
        backend: Backend { namespace: s("ns"), service: s("s"), port: Some(2) },
    };
    Plan {
        block: Block::of([240, 0, 0, 2].into()),
        peers: vec![Peer {
            name: "p".parse().unwrap(),
            block: Block::of(ip).unwrap(),
            address: Some("127.0.0.1:3".parse().unwrap()),
            certificate: DIGEST,
        }],
        relay: true,
        services: addresses.map(service).into(),
        policies: Policies {
            namespaces: vec![s("ns")],
            guards: vec![Guard { pod: UID, ingress: Some(vec![0]), egress: None }],
            permits: vec![Permit {
                pods: vec![ip],
                blocks: vec![IpBlock { cidr: Cidr::PODS, except: vec![Cidr::SERVICES] }],
                ports: vec![PortRange { transport: Transport::Udp, first: 4, last: 5 }],
            }],
        },
        ingress: Ingress {
            routes: [PathRule::Exact(s("/e")), PathRule::Prefix(s("/p"))].map(route).into(),
            certificates: vec![HostCertificate {
                hosts: vec![s("h")],
                secret: s("ns/t"),
                chain: "c".into(),
                key: "k".into(),
            }],
        },
    }
}

fn ups() -> Vec<Up> {
    let hello = Hello {
        run: 1,
        agent_version: s("v"),
        capabilities: vec![s(capability::PODS), s(capability::HOST_PATH)],
        architecture: s("a"),
        operating_system: s("o"),
        os_image: s("i"),
        kernel: s("k"),
        runtime: s("r"),
        capacity: Resources { cpu: Millicores(2), memory_bytes: 3, pods: 4, containers: 5 },
        allocatable: Resources::default(),
        labels: vec![(s("l"), s("w"))],
        host_address: Some([127, 0, 0, 1].into()),
        peer_port: Some(6),
        ingress_address: Some([127, 0, 0, 2].into()),
        assignment: Some(Held { version: VERSION, content: DIGEST }),
        site: None,
        keep_alive_seconds: 25,
        last_stop: Cause::new("R", "m"),
    };
    vec![
        Up::Present,
        Up::Join(Join {
            secret: TokenSecret([5; 16]),
            name: "n".parse().unwrap(),
            tls_public_key: vec![6],
        }),
        Up::Hello(Box::new(hello)),
        Up::Status(status()),
        Up::Fetch { digest: DIGEST, offset: 7 },
        Up::Want(Want { image: DIGEST, form: Form::Code { target: s("t"), engine: s("e") } }),
        Up::Request {
            id: ID,
            request: Request::new(Method::Patch, "/p")
                .with_param("q", 1)
                .with_header("h", 2)
                .with_body("t", "b"),
        },
        Up::Stream { id: ID, frame: StreamFrame::Close },
        Up::Renew { asked: Moment(8) },
        Up::Relay { id: ID, dial: dial() },
        Up::AskKeys { held: DIGEST },
        Up::Rekey(DeviceKeys { session_key: PublicKey([1; 32]), tls_public_key: vec![6] }),
        Up::Report(Report {
            orders: DIGEST,
            brokers: DIGEST,
            via: s("v"),
            upgrade: Some((1, Step::Failed(s("f")))),
        }),
        Up::Enrol {
            join: Join {
                secret: token().secret,
                name: "n".parse().unwrap(),
                tls_public_key: vec![1],
            },
            serial: Some(s("s")),
        },
    ]
}

fn downs() -> Vec<Down> {
    let node: NodeName = "n".parse().unwrap();
    let pod = AssignedPod {
        uid: UID,
        namespace: s("ns"),
        name: s("p"),
        ip: [240, 0, 0, 2].into(),
        spec: DIGEST,
        sources: vec![(Source::Labels, DIGEST)],
        replaces: Some(PodUid([2; 16])),
        finished: false,
        gated: true,
    };
    let seal = signer().sign(&CodeSeal { image: DIGEST, engine: s("e"), code: Digest([7; 32]) });
    let parcel = Parcel { digest: DIGEST, size: 8, base: None, seal: Some(seal) };
    let logs = LogQuery {
        pod: UID,
        container: s("c"),
        follow: true,
        previous: false,
        tail_lines: Some(1),
        since_seconds: Some(2),
        timestamps_from: Some(3),
    };
    vec![
        Down::Ping,
        Down::Joined(Joined { certificate: vec![1] }),
        Down::Welcome { capabilities: vec![s(capability::COMPILE)] },
        Down::Refused(Refusal::Cloned),
        Down::Assignment(signer().sign(&Assignment {
            node: node.clone(),
            version: VERSION,
            pods: vec![pod],
            grace_overrides: vec![(UID, 2)],
            charter: Default::default(),
        })),
        Down::Site(signer().sign(&Site { node, version: VERSION, plan: plan() })),
        Down::StatusAck { sequence: 3 },
        Down::Chunk { digest: DIGEST, offset: 4, total: 5, bytes: "b".into() },
        Down::Missing { digest: DIGEST },
        Down::Offer(Offer {
            want: Want { image: DIGEST, form: Form::Wasm { base: Some(DIGEST) } },
            answer: Answer::Ready(parcel),
        }),
        Down::Response {
            id: ID,
            response: Response { code: 200, warnings: vec![s("w")], body: Body::Whole("b".into()) },
        },
        Down::Open { id: ID, query: Query::Logs(logs) },
        Down::Stream { id: ID, frame: StreamFrame::Close },
        Down::Lease { asked: Moment(8), pods: vec![UID] },
        Down::Connect { id: ID, target: Target::Pod(dial()) },
        Down::Keys(vec![ClusterKeys {
            session_key: PublicKey([1; 32]),
            signing_key: VerifyingKey([2; 32]),
            ca_pem: s("c"),
        }]),
        Down::Rekeyed { session_key: PublicKey([1; 32]), certificate: vec![2] },
        Down::Notice(s("n")),
        Down::Orders {
            seen: DIGEST,
            orders: Orders {
                brokers: vec![token().broker],
                upgrade: Some(Upgrade { id: 1, agent: DIGEST, within_seconds: 2, soak_seconds: 3 }),
            },
        },
        Down::Enrolled { name: "n".parse().unwrap(), certificate: vec![1] },
    ]
}

fn line<T: Serialize + DeserializeOwned + PartialEq + Debug>(name: &str, value: &T) -> String {
    let bytes = encode(value);
    assert_eq!(&decode::<T>(&bytes).unwrap(), value);
    format!("{name} {}\n", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

#[test]
fn wire_types_keep_their_bytes() {
    let b = || Bytes::from("b");
    let load = Load { cpu: Millicores(1), memory_bytes: 2 };
    let frames = vec![
        Frame::Initiate { session: 1, noise: b() },
        Frame::Accept { session: 2, noise: b() },
        Frame::Sealed { session: 3, nonce: 4, ciphertext: b() },
        Frame::Rejected { session: 5, why: Rejection::UnknownKey },
        Frame::Gone,
        Frame::RollCall,
    ];
    let stream_frames = vec![
        StreamFrame::Data { offset: 1, bytes: b() },
        StreamFrame::End { offset: 2, error: Some(s("e")) },
        StreamFrame::Ack { offset: 3 },
        StreamFrame::Rewind { offset: 4 },
    ];
    let plain_variants = (
        [
            Rejection::UnknownSession,
            Rejection::UnknownKey,
            Rejection::WrongController,
            Rejection::Busy,
        ],
        [
            Refusal::BadToken,
            Refusal::NameTaken,
            Refusal::Cloned,
            Refusal::Other(s("o")),
            Refusal::ExpiredToken,
        ],
        [Method::Get, Method::Post, Method::Put, Method::Patch, Method::Delete],
        [Phase::Pending, Phase::Running, Phase::Succeeded, Phase::Failed],
        [RestartPolicy::Always, RestartPolicy::OnFailure, RestartPolicy::Never],
        [Role::Init, Role::Sidecar, Role::Main],
        [
            HostPathKind::Any,
            HostPathKind::Directory,
            HostPathKind::DirectoryOrCreate,
            HostPathKind::File,
            HostPathKind::FileOrCreate,
        ],
        [Answer::Preparing, Answer::Unavailable(s("u"))],
        [Trust::Anchors(vec![]), Trust::System],
        (Body::Streamed, Body::Duplex, Query::Usage, Query::Pods),
        [
            Target::Port { pod: UID, port: 1 },
            Target::Exec { pod: UID, container: s("c"), command: vec![s("a")] },
        ],
        [Output::Stdout(b()), Output::Stderr(b()), Output::Exit(-1)],
    );
    let mut lines = vec![
        line("frames", &frames),
        line("stream-frames", &stream_frames),
        line("variants", &plain_variants),
        line("token", &token()),
        line(
            "pod-summary",
            &PodSummary { uid: UID, namespace: s("ns"), name: s("p"), spec: DIGEST, active: true },
        ),
        line("pod-spec", &pod_spec()),
        line("data", &Data::from([(s("k"), b())])),
        line(
            "usage",
            &Usage {
                window_ms: 3,
                totals: TOTALS,
                node: load,
                pods: vec![(UID, vec![(s("c"), load)])],
            },
        ),
    ];
    lines.extend(ups().iter().enumerate().map(|(index, up)| line(&format!("up-{index}"), up)));
    lines.extend(
        downs().iter().enumerate().map(|(index, down)| line(&format!("down-{index}"), down)),
    );
    let of_the_host = (
        [Step::Fetching, Step::Compiling, Step::Waiting, Step::Trying, Step::Done],
        [Query::AgentLog { follow: true, tail_lines: Some(1) }, Query::Doctor],
        (Target::Host { port: 2 }, Form::Agent { base: Some(DIGEST) }),
    );
    lines.push(line("host", &of_the_host));
    lines.extend(of_a_site());
    lines.extend(of_the_edge());
    let actual = lines.concat();
    assert!(actual.lines().eq(include_str!("golden.txt").lines()), "the bytes are now:\n{actual}");
}

fn of_the_edge() -> [String; 2] {
    let edge = edge::Edge {
        publish: vec![s("p")],
        subscribe: vec![s("s")],
        outbox: Some(edge::Outbox { name: s("o"), bytes: 1, refuses: true }),
        devices: vec![(s("c"), s("d"))],
    };
    let stamp = edge::Stamp { stream: 1, number: 2, unix_millis: 3, has_more: true };
    [line("edge", &PodSpec { edge, ..PodSpec::empty() }), line("stamp", &stamp)]
}

fn of_a_site() -> [String; 6] {
    use crate::bundle::{Consignment, Homecoming, Subject};
    use crate::charter::{Charter, Rollback, Window};
    use crate::lending::{Lenders, Reply, Request, Ticket};

    let node: NodeName = "n".parse().unwrap();
    let charter = Charter {
        standbys: vec![(UID, vec![[240, 0, 0, 2].into()])],
        beside: vec![(UID, UID)],
        retiring: vec![UID],
        rollbacks: vec![(UID, Rollback::Never), (UID, Rollback::AfterSeconds(1))],
        window: Some(Window { days: 2, opens_minute: 3, minutes: 4, offsets: vec![(5, -6)] }),
    };
    let assignment = Assignment { charter, ..Assignment::empty(node.clone(), VERSION) };
    let ticket = signer().sign(&Ticket { node: node.clone(), image: DIGEST });
    let lenders = Lenders { image: DIGEST, ticket: ticket.clone(), peers: vec![node.clone()] };
    let replies = [Reply::Absent, Reply::Pending { progress: 1 }, Reply::Sending { size: 2 }];
    let site = Site { node: node.clone(), version: VERSION, plan: Plan::default() };
    let consignment = Consignment {
        assignment: signer().sign(&assignment),
        site: signer().sign(&site),
        documents: vec![Bytes::from_static(b"d")],
        images: vec![(DIGEST, SecretKey([7; 32]))],
    };
    let status = NodeStatus { is_held: true, ..NodeStatus::default() };
    [
        line("chartered", &assignment),
        line("held", &Up::Status(status.clone())),
        line(
            "seek",
            &(Up::Seek { image: DIGEST }, Down::Lenders(lenders), Down::Time { seconds: 1 }),
        ),
        line("lending", &(Request::Borrow { ticket, content: DIGEST }, replies)),
        line("consignment", &([Subject::Node(node), Subject::Image(DIGEST)], consignment)),
        line("homecoming", &Homecoming { run: 1, status }),
    ]
}

#[test]
fn damaged_messages_never_panic() {
    let mut rng = fastrand::Rng::with_seed(7);
    let samples: Vec<_> = ups().iter().map(encode).chain(downs().iter().map(encode)).collect();
    for sample in &samples {
        for _ in 0..200 {
            let mut bytes = sample.clone();
            bytes[rng.usize(..sample.len())] = rng.u8(..);
            let _ = (decode::<Up>(&bytes), decode::<Down>(&bytes), decode::<Frame>(&bytes));
        }
    }
    assert_eq!(decode::<Up>(&[9, 0]), Err(CodecError::Format(9)));
    assert_eq!(decode::<Up>(&[1, 99]), Err(CodecError::Malformed));
}
