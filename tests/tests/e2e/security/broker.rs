//! Brokers that belong to someone else: a hostile one, and Mosquitto as `manifests/mosquitto` sets it up.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::json;
use skerry_controller::Kubeconfig;
use skerry_io::{ApiClient, CallError, Credentials};
use skerry_protocol::api::{Method, Request};
use skerry_protocol::keys::SecretKey;
use skerry_protocol::{Frame, Rejection, decode};
use skerry_tests::manifest::config_map;
use skerry_tests::{Cluster, checkout, ensure, eventually, program, run};

use crate::support::mosquitto::{Mosquitto, OPEN, new_scratch};
use crate::support::pods::{answers, ask, launch, mount, secret, server};
use crate::support::{mqtt, web};

type Message = (String, Vec<u8>);

/// Stands between an honest broker and all of its clients, and so is the broker to them.
#[derive(Default)]
struct Relay {
    tape: Vec<Message>,
    /// Each with the topics that it has been sent.
    clients: Vec<(TcpStream, BTreeSet<String>)>,
}

/// An MQTT 5 PUBLISH at QoS 0, which needs no acknowledgement.
fn publish_packet((topic, payload): &Message) -> Vec<u8> {
    let body = [&(topic.len() as u16).to_be_bytes(), topic.as_bytes(), &[0], payload].concat();
    let [low, middle, high] = [0, 7, 14].map(|shift| (body.len() >> shift) as u8 & 0x7f);
    let length = match body.len() {
        ..0x80 => vec![low],
        0x80..0x4000 => vec![low | 0x80, middle],
        _ => vec![low | 0x80, middle | 0x80, high],
    };
    [&[0x30], &length[..], &body].concat()
}

/// A whole packet, and its message if it is a PUBLISH. Skerry's have QoS 1 and no properties.
fn read_packet(from: &mut TcpStream) -> io::Result<(Vec<u8>, Option<Message>)> {
    let mut packet = Vec::new();
    while packet.len() < 2 || packet[packet.len() - 1] & 0x80 != 0 {
        let mut byte = [0];
        from.read_exact(&mut byte)?;
        packet.extend(byte);
    }
    let mut body =
        vec![0; packet[1..].iter().rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f))];
    from.read_exact(&mut body)?;
    let message = (packet[0] >> 4 == 3).then(|| {
        let (topic, rest) = body[2..].split_at(u16::from_be_bytes([body[0], body[1]]).into());
        (String::from_utf8(topic.to_vec()).unwrap(), rest[3..].to_vec())
    });
    Ok(([packet, body].concat(), message))
}

impl Relay {
    fn start(at: SocketAddr, broker: SocketAddr) -> Arc<Mutex<Self>> {
        let (listener, relay) = (TcpListener::bind(at).unwrap(), Arc::<Mutex<Self>>::default());
        let shared = relay.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Ok(mut from) = TcpStream::connect(broker) else { return };
                let (mut to, relay) = (from.try_clone().unwrap(), shared.clone());
                let index = relay.lock().unwrap().clients.len();
                relay.lock().unwrap().clients.push((client.try_clone().unwrap(), BTreeSet::new()));
                thread::spawn(move || {
                    (io::copy(&mut client, &mut to), to.shutdown(Shutdown::Both))
                });
                thread::spawn(move || {
                    while let Ok((packet, message)) = read_packet(&mut from) {
                        relay.lock().unwrap().deliver(index, &packet, message);
                    }
                });
            }
        });
        relay
    }

    /// Every sealed message comes altered first, then as it was, and then a second time. Altering a
    /// session's first would only keep it from opening, as dropping it would.
    fn deliver(&mut self, client: usize, packet: &[u8], message: Option<Message>) {
        let (socket, topics) = &mut self.clients[client];
        let is_sealed = |(_, payload): &&Message| {
            matches!(decode(payload), Ok(Frame::Sealed { nonce: 1.., .. }))
        };
        let again = message.as_ref().filter(is_sealed).map(publish_packet).unwrap_or_default();
        let mut altered = again.clone();
        altered.iter_mut().nth_back(17).into_iter().for_each(|byte| *byte ^= 1);
        let _ = socket.write_all(&[&altered, packet, &again].concat());
        topics.extend(message.iter().map(|(topic, _)| topic.clone()));
        self.tape.extend(message);
    }

    /// Each message goes again to its own topic, and to the latest of every node in its direction.
    fn replay(&mut self, messages: &[Message]) {
        let direction = |topic: &str| topic.split('/').nth(2).map(str::to_owned);
        let latest = |node: &str, like: &str| {
            let topics = self.tape.iter().map(|(topic, _)| topic);
            topics.rev().find(|it| it.contains(node) && direction(it) == direction(like)).cloned()
        };
        for (topic, payload) in messages {
            let moved = ["/node_north/", "/node_south/"].map(|node| latest(node, topic));
            for topic in moved.into_iter().flatten().chain([topic.clone()]) {
                for (socket, _) in self.clients.iter().filter(|(_, known)| known.contains(&topic)) {
                    let _ =
                        (&*socket).write_all(&publish_packet(&(topic.clone(), payload.clone())));
                }
            }
        }
    }
}

#[test]
fn a_broker_that_records_alters_replays_and_moves_messages_reads_and_changes_nothing() {
    let (scratch, address) = new_scratch();
    let Some(_honest) = Mosquitto::start(&scratch, address, OPEN) else { return };
    let hostile = SocketAddr::from((scratch.new_address(), 11883));
    let relay = Relay::start(hostile, address);
    let cluster = Cluster::start_with(scratch, &["--broker", &format!("mqtt://{hostile}")]);
    cluster.push_prebuilt("toolbox");
    let [north, south] = ["north", "south"].map(|name| cluster.add_agent(name));
    cluster.apply(secret("key", json!({ "word": "cormorant" })));
    let volumes = json!([{ "name": "key", "secret": { "secretName": "key" } }]);
    let app = server(8080, json!({ "volumeMounts": [mount("key", "/key")] }));
    launch(&cluster, "app", app, json!({ "nodeName": "north", "volumes": volumes }));
    answers(north.port(8080), "cat /key/word", "cormorant");
    let instance = web::instance(north.port(8080));

    // A call in a session that is still open when it is replayed, beside those of sessions that are not.
    let config = fs::read(cluster.data_dir.join("admin.conf")).unwrap();
    let admin = Kubeconfig::parse(&config, None).unwrap().credentials;
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let session = runtime.block_on(ApiClient::connect(&admin)).unwrap();
    let create = Request::new(Method::Post, "/api/v1/namespaces/default/configmaps");
    let create = create.with_body("", config_map("once", json!({})).to_string());
    assert_eq!(runtime.block_on(session.call(create)).unwrap().code, 201);
    let recorded = relay.lock().unwrap().tape.clone();
    cluster.skerry("delete configmap once").success();
    cluster.apply(secret("key", json!({ "word": "albatross" })));
    answers(north.port(8080), "cat /key/word", "albatross");

    relay.lock().unwrap().replay(&recorded);
    // What follows is behind the replays on every connection.
    web::start_server(&cluster, &north, "after-north", 8081);
    web::start_server(&cluster, &south, "after-south", 8081);
    assert_eq!(ask(north.port(8080), "cat /key/word").unwrap(), "albatross");
    assert_eq!((web::instance(north.port(8080)), cluster.names("configmaps")), (instance, vec![]));
    assert!(ask(south.port(8080), "id").is_err());

    // It knows every public key, and can make private ones of its own.
    let forged = Credentials { key: SecretKey::generate().unwrap(), ..admin };
    let refusal = runtime.block_on(ApiClient::connect(&forged)).err();
    assert!(matches!(refusal, Some(CallError::Rejected(Rejection::UnknownKey))), "{refusal:?}");

    let tape = &relay.lock().unwrap().tape;
    assert!(tape.iter().filter(|(topic, _)| topic.contains("/down/node_north/")).count() > 10);
    let heard = Vec::from_iter(tape.iter().map(|(_, it)| String::from_utf8_lossy(it))).concat();
    for word in ["cormorant", "Y29ybW9yYW50", "albatross", "YWxiYXRyb3Nz", "toolbox"] {
        assert!(!heard.contains(word), "{word}");
    }
}

#[test]
fn the_shipped_mosquitto_configuration_holds_each_identity_to_its_own_topics() {
    let Some(mut passwd) = program("mosquitto").and(program("mosquitto_passwd")) else { return };
    let (scratch, members) = new_scratch();
    let (ip, joiners) = (members.ip(), SocketAddr::new(members.ip(), 11884));
    // A first start, for the cluster's CA.
    let ca = Cluster::start_with(scratch.clone(), &[]).data_dir.join("ca.crt");
    fs::copy(ca, scratch.path("cluster-ca.crt")).unwrap();
    let own = rcgen::generate_simple_self_signed([ip.to_string()]).unwrap();
    scratch.write("broker.crt", own.cert.pem());
    scratch.write("broker.key", own.signing_key.serialize_pem());
    let shipped =
        |name| fs::read_to_string(checkout().join("manifests/mosquitto").join(name)).unwrap();
    scratch.write("topics.acl", shipped("topics.acl"));
    let passwords = scratch.write("joiners", "");
    let settings = shipped("mosquitto.conf")
        .replace("/etc/mosquitto/skerry/", "")
        .replace("listener 8883", &format!("listener {} {ip}", members.port()))
        .replace("listener 8884", &format!("listener {} {ip}", joiners.port()));
    let mut broker = Mosquitto::with_listeners(&scratch, members, &settings).unwrap();
    let url = format!("mqtts://{members}");
    let cluster = Cluster::start_with(scratch, &["--broker", &url, "--broker-ca", "broker.crt"]);

    let token = cluster.token();
    let join = format!("join {token} --name pi --data-dir pi --broker mqtts://{joiners}");
    let join = || run(cluster.scratch.command("skerry-agent").args(join.split(' ')), "");
    join().failure(&["refused the credentials"]);
    let login = cluster.skerry(&format!("token login {token}")).success();
    run(passwd.arg("-b").arg(passwords).args(login.split_whitespace()), "").success();
    broker.process.signal(Signal::HUP);
    eventually("the device joins", || join().result());
    let mut agent = cluster.spawn_agent("pi", &["--broker", &url]);
    cluster.push_prebuilt("toolbox");

    let client = |name, as_admin: bool| {
        let mut command = mqtt::client(name, members).unwrap();
        command.arg("--cafile").arg(cluster.scratch.path("broker.crt"));
        as_admin.then(|| mqtt::present_admin_of(&cluster, &mut command));
        command
    };
    let mut listen = client("mosquitto_sub", true);
    listen.args(["-t", "#", "-F", "%t"]);
    let listener = cluster.scratch.spawn("listener", listen);
    eventually("the listener hears its own", || {
        cluster.names("nodes");
        ensure(listener.log().contains("/down/user_admin/"), listener.log())
    });
    web::start_server(&cluster, &agent, "web", 8080);
    assert!(!listener.log().contains("node_pi") && !listener.log().contains("/up/"));
    for topic in ["up/node_pi/0000000000000001", "down/node_pi/0000000000000001", "controller"] {
        let arguments = ["-t", &format!("skerry/default/{topic}"), "-m", "x"];
        let said = run(client("mosquitto_pub", true).args(arguments), "");
        assert!(said.stderr.contains("Not authorized"), "{said}");
        run(client("mosquitto_pub", false).args(arguments), "").failure(&[]);
    }

    // Mosquitto knows nothing of a revocation, and the controller ends the session by itself.
    cluster.skerry("node revoke pi").success();
    agent.process.wait_for_log("no such key");
}
