//! Lowers a Pod to the small wire type, so that agents need no Kubernetes types.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::Value as Object;
use skerry_objects::annotations::{EGRESS, OUTBOX, PUBLISH, STOP_AFTER_DISCONNECT, SUBSCRIBE};
use skerry_objects::disconnection::lease_seconds;
use skerry_objects::{TEMPLATE_HASH, edge, variables};
use skerry_protocol::assignment::Data;
use skerry_protocol::edge::{Edge, Outbox};
use skerry_protocol::pod::{
    Action, Amounts, Container, EnvFrom, HostPathKind, Image, Mount, PodSpec, Port, PortRef, Probe,
    Projection, RestartPolicy, Role, Source, Transport, Value, Volume, VolumeKind,
};
use skerry_protocol::{Millicores, encode};

use crate::json::{Json, containers};
use crate::pins::Pins;

const DEFAULT_MODE: u32 = 0o644;

/// `None` while an image has never been resolved.
pub(crate) fn pod_spec(pod: &Object, pins: &Pins) -> Option<PodSpec> {
    let pod = &*variables::resolved(pod);
    let spec = &pod["spec"];
    let inits = spec["initContainers"].items().len();
    let lowered = containers(spec).enumerate().map(|(index, source)| {
        let role = match (index < inits, source["restartPolicy"] == "Always") {
            (true, true) => Role::Sidecar,
            (true, false) => Role::Init,
            (false, _) => Role::Main,
        };
        container(spec, source, role, pins)
    });
    Some(PodSpec {
        containers: lowered.collect::<Option<_>>()?,
        volumes: spec["volumes"].items().iter().map(|source| volume(spec, source)).collect(),
        restart: match spec["restartPolicy"].text() {
            "Never" => RestartPolicy::Never,
            "OnFailure" => RestartPolicy::OnFailure,
            _ => RestartPolicy::Always,
        },
        grace_seconds: spec["terminationGracePeriodSeconds"].count(),
        priority: spec["priority"]
            .as_i64()
            .and_then(|priority| priority.try_into().ok())
            .unwrap_or(0),
        lease_seconds: pod
            .annotation(STOP_AFTER_DISCONNECT)
            .and_then(|text| lease_seconds(text).ok()),
        egress: variables::grants(pod.annotation(EGRESS).unwrap_or_default())
            .flatten()
            .flatten()
            .collect(),
        edge: edge(pod),
    })
}

fn edge(pod: &Object) -> Edge {
    let [publish, subscribe] =
        [PUBLISH, SUBSCRIBE].map(|name| edge::filters(pod.annotation(name).unwrap_or("")));
    let terms =
        edge::outbox(pod.annotation(OUTBOX).unwrap_or("")).ok().filter(|_| !publish.is_empty());
    let devices = containers(&pod["spec"])
        .flat_map(|it| edge::devices(it).map(|name| (owned(&it["name"]), name.to_owned())));
    Edge {
        outbox: terms.map(|(bytes, refuses)| Outbox { name: workload(pod), bytes, refuses }),
        publish,
        subscribe,
        devices: devices.collect(),
    }
}

/// The name that a pod's successors share with it. It goes by what stays when a pod is adopted or orphaned.
fn workload(pod: &Object) -> String {
    let (metadata, labels) = (&pod["metadata"], &pod["metadata"]["labels"]);
    let (prefix, hash) = (metadata["generateName"].text(), labels[TEMPLATE_HASH].text());
    // The Jobs of a CronJob end with the minute of their run.
    let is_minute = |it: &str| it.len() >= 8 && it.bytes().all(|byte| byte.is_ascii_digit());
    let (name, kind) = match labels["batch.kubernetes.io/job-name"].as_str() {
        Some(job) => match job.rsplit_once('-').filter(|(_, last)| is_minute(last)) {
            Some((cron_job, _)) => (cron_job, "cronjob"),
            None => (job, "job"),
        },
        None if prefix.is_empty() || labels["statefulset.kubernetes.io/pod-name"].is_string() => {
            (metadata["name"].text(), "pod")
        }
        None if !hash.is_empty() => {
            (prefix.strip_suffix(&format!("-{hash}-")).unwrap_or(prefix), "deployment")
        }
        None if labels["controller-revision-hash"].is_string() => (prefix, "daemonset"),
        None => (prefix, "replicaset"),
    };
    format!("{}.{kind}", name.trim_end_matches('-'))
}

/// The document for a source, from the ConfigMap, Secret or Pod that holds it.
pub(crate) fn data(source: &Source, holder: &Object) -> Bytes {
    let plain =
        |map: &Object| map.string_map().into_iter().map(|(key, text)| (key, Bytes::from(text)));
    let decoded = |map: &Object| {
        plain(map).map(|(key, text)| (key, STANDARD.decode(text).unwrap_or_default().into()))
    };
    let data: Data = match source {
        Source::ConfigMap(_) => {
            plain(&holder["data"]).chain(decoded(&holder["binaryData"])).collect()
        }
        Source::Secret(_) => decoded(&holder["data"]).collect(),
        Source::Labels => plain(&holder["metadata"]["labels"]).collect(),
        Source::Annotations => plain(&holder["metadata"]["annotations"]).collect(),
        // No one object holds it.
        Source::Claim(_) => Data::new(),
    };
    encode(&data).into()
}

pub(crate) fn transport(port: &Object) -> Transport {
    if port["protocol"] == "UDP" { Transport::Udp } else { Transport::Tcp }
}

pub(crate) fn port_number(number: &Object) -> Option<u16> {
    number.count().try_into().ok().filter(|number| *number != 0)
}

pub(crate) fn ports(container: &Object) -> impl Iterator<Item = Port> {
    container["ports"].items().iter().filter_map(|port| {
        Some(Port {
            transport: transport(port),
            container: port_number(&port["containerPort"])?,
            host: port_number(&port["hostPort"]),
        })
    })
}

fn owned(text: &Object) -> String {
    text.text().to_owned()
}

fn strings(list: &Object) -> Vec<String> {
    list.items().iter().map(owned).collect()
}

fn container(spec: &Object, source: &Object, role: Role, pins: &Pins) -> Option<Container> {
    let (reference, digest) = pins.latest(source)?;
    let amounts = |list: &Object| Amounts {
        cpu: list["cpu"].millis().map(Millicores),
        memory_bytes: list["memory"].units(),
    };
    let env_from = |from: &Object| {
        let (reference, source) = data_source(&from["configMapRef"], &from["secretRef"])?;
        Some(EnvFrom {
            source,
            prefix: owned(&from["prefix"]),
            optional: reference["optional"].is_true(),
        })
    };
    let variable = |variable: &Object| {
        let value = value_from(spec, source, &variable["valueFrom"])
            .unwrap_or_else(|| Value::Text(owned(&variable["value"])));
        (owned(&variable["name"]), value)
    };
    // The agent sets it to the pod's name, and a later value wins.
    let hostname =
        spec["hostname"].as_str().map(|name| ("HOSTNAME".into(), Value::Text(name.into())));
    let mount = |mount: &Object| Mount {
        volume: owned(&mount["name"]),
        path: owned(&mount["mountPath"]),
        sub_path: owned(&mount["subPath"]),
        read_only: mount["readOnly"].is_true(),
    };
    Some(Container {
        name: owned(&source["name"]),
        role,
        image: Image {
            name: skerry_objects::image::ImageRef::parse(reference)
                .map(|image| image.name)
                .unwrap_or_default(),
            digest,
        },
        command: strings(&source["command"]),
        args: strings(&source["args"]),
        env_from: source["envFrom"].items().iter().filter_map(env_from).collect(),
        env: hostname.into_iter().chain(source["env"].items().iter().map(variable)).collect(),
        ports: ports(source).collect(),
        requests: amounts(&source["resources"]["requests"]),
        limits: amounts(&source["resources"]["limits"]),
        mounts: source["volumeMounts"].items().iter().map(mount).collect(),
        startup: probe(source, &source["startupProbe"]),
        readiness: probe(source, &source["readinessProbe"]),
        liveness: probe(source, &source["livenessProbe"]),
        post_start: action(source, &source["lifecycle"]["postStart"]),
        pre_stop: action(source, &source["lifecycle"]["preStop"]),
    })
}

/// Whichever of the two references is there, and what it names.
fn data_source<'a>(config_map: &'a Object, secret: &'a Object) -> Option<(&'a Object, Source)> {
    if config_map.is_object() {
        return Some((config_map, Source::ConfigMap(owned(&config_map["name"]))));
    }
    // A secret volume alone calls it `secretName`.
    let name = secret["secretName"].as_str().unwrap_or(secret["name"].text());
    secret.is_object().then(|| (secret, Source::Secret(name.to_owned())))
}

fn value_from(spec: &Object, container: &Object, from: &Object) -> Option<Value> {
    if let Some((reference, source)) = data_source(&from["configMapKeyRef"], &from["secretKeyRef"])
    {
        return Some(Value::Key {
            source,
            key: owned(&reference["key"]),
            optional: reference["optional"].is_true(),
        });
    }
    if let Some(path) = from["fieldRef"]["fieldPath"].as_str() {
        return Some(field(spec, path));
    }
    let reference = Some(&from["resourceFieldRef"]).filter(|reference| reference.is_object())?;
    let named = containers(spec).find(|other| other["name"] == reference["containerName"]);
    resource(named.unwrap_or(container), reference)
}

fn field(spec: &Object, path: &str) -> Value {
    let entry = |prefix, source| {
        let key = path.strip_prefix(prefix)?.strip_suffix("']")?;
        Some(Value::Key { source, key: key.to_owned(), optional: false })
    };
    match path {
        "metadata.name" => Value::PodName,
        "metadata.namespace" => Value::PodNamespace,
        "metadata.uid" => Value::PodUid,
        "metadata.labels" => Value::Listing(Source::Labels),
        "metadata.annotations" => Value::Listing(Source::Annotations),
        "spec.nodeName" => Value::NodeName,
        "spec.serviceAccountName" => {
            Value::Text(spec["serviceAccountName"].as_str().unwrap_or("default").to_owned())
        }
        "status.podIP" | "status.podIPs" => Value::PodIp,
        "status.hostIP" | "status.hostIPs" => Value::HostIp,
        _ => entry("metadata.labels['", Source::Labels)
            .or_else(|| entry("metadata.annotations['", Source::Annotations))
            .unwrap_or(Value::Text(String::new())),
    }
}

fn resource(container: &Object, reference: &Object) -> Option<Value> {
    let (list, name) = reference["resource"].text().split_once('.')?;
    let (read, one): (fn(&Object) -> Option<u64>, _) =
        if name == "cpu" { (Json::millis, 1000) } else { (Json::units, 1) };
    let divisor = read(&reference["divisor"]).filter(|divisor| *divisor > 0).unwrap_or(one);
    Some(match (read(&container["resources"][list][name]), list, name) {
        (None, "limits", "cpu") => Value::NodeCpu { divisor },
        (None, "limits", "memory") => Value::NodeMemory { divisor },
        (amount, ..) => Value::Text(amount.unwrap_or(0).div_ceil(divisor).to_string()),
    })
}

fn probe(container: &Object, probe: &Object) -> Option<Probe> {
    Some(Probe {
        action: action(container, probe)?,
        initial_delay_seconds: probe["initialDelaySeconds"].count(),
        period_seconds: probe["periodSeconds"].count(),
        timeout_seconds: probe["timeoutSeconds"].count(),
        success_threshold: probe["successThreshold"].count(),
        failure_threshold: probe["failureThreshold"].count(),
        grace_seconds: probe.get("terminationGracePeriodSeconds").map(Json::count),
    })
}

fn action(container: &Object, handler: &Object) -> Option<Action> {
    let port = |port: &Object| {
        let named = container["ports"].items().iter().find(|declared| declared["name"] == *port);
        let number = port_number(named.map_or(port, |declared| &declared["containerPort"]));
        number.map_or_else(|| PortRef::Unknown(owned(port)), PortRef::Number)
    };
    if let Some(get) = handler.get("httpGet") {
        let headers = get["httpHeaders"]
            .items()
            .iter()
            .map(|header| (owned(&header["name"]), owned(&header["value"])));
        return Some(Action::HttpGet {
            port: port(&get["port"]),
            path: owned(&get["path"]),
            headers: headers.collect(),
        });
    }
    let tcp = handler.get("tcpSocket").map(|tcp| Action::Tcp(port(&tcp["port"])));
    let exec = handler.get("exec").map(|exec| Action::Exec(strings(&exec["command"])));
    tcp.or(exec)
        .or(handler.get("sleep").map(|sleep| Action::Sleep { seconds: sleep["seconds"].count() }))
}

pub(crate) fn host_path_kind(host_path: &Object) -> HostPathKind {
    match host_path["type"].text() {
        "Directory" => HostPathKind::Directory,
        "DirectoryOrCreate" => HostPathKind::DirectoryOrCreate,
        "File" => HostPathKind::File,
        "FileOrCreate" => HostPathKind::FileOrCreate,
        _ => HostPathKind::Any,
    }
}

fn volume(spec: &Object, source: &Object) -> Volume {
    let kind = if let Some(host) = source.get("hostPath") {
        VolumeKind::HostPath { path: owned(&host["path"]), kind: host_path_kind(host) }
    } else if let Some(claim) = source.get("persistentVolumeClaim") {
        let source = Source::Claim(owned(&claim["claimName"]));
        VolumeKind::Claim { source, read_only: claim["readOnly"].is_true() }
    } else if let Some(projected) = source.get("projected") {
        let mode = mode(&projected["defaultMode"], DEFAULT_MODE);
        VolumeKind::Projected(
            projected["sources"]
                .items()
                .iter()
                .flat_map(|part| projections(spec, part, mode))
                .collect(),
        )
    } else if ["configMap", "secret", "downwardAPI"].iter().any(|kind| source.get(kind).is_some()) {
        VolumeKind::Projected(projections(spec, source, DEFAULT_MODE))
    } else {
        let empty = &source["emptyDir"];
        VolumeKind::EmptyDir {
            size_limit: empty["sizeLimit"].units().filter(|limit| *limit > 0),
            in_memory: empty["medium"] == "Memory",
        }
    };
    Volume { name: owned(&source["name"]), kind }
}

fn mode(given: &Object, default: u32) -> u32 {
    if given.is_null() { default } else { given.count() }
}

/// The files of a volume, or of one source of a projected volume, which has the same shape.
fn projections(spec: &Object, holder: &Object, default_mode: u32) -> Vec<Projection> {
    let data = data_source(&holder["configMap"], &holder["secret"]);
    let reference = data.as_ref().map_or(&holder["downwardAPI"], |(reference, _)| reference);
    let (default_mode, optional) =
        (mode(&reference["defaultMode"], default_mode), reference["optional"].is_true());
    let file = |item: &Object| {
        let value = match &data {
            Some((_, source)) => {
                Value::Key { source: source.clone(), key: owned(&item["key"]), optional }
            }
            None => value_from(spec, &Object::Null, item)?,
        };
        Some(Projection::File {
            path: owned(&item["path"]),
            value,
            mode: mode(&item["mode"], default_mode),
        })
    };
    match (&data, reference["items"].items()) {
        (Some((_, source)), []) => {
            vec![Projection::All { source: source.clone(), optional, mode: default_mode }]
        }
        (_, items) => items.iter().filter_map(file).collect(),
    }
}
