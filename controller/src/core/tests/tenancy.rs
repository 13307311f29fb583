use super::*;

fn object(kind: &str, name: &str, spec: &str) -> String {
    format!("---\n{{apiVersion: v1, kind: {kind}, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n")
}

fn quota(spec: &str) -> String {
    object("ResourceQuota", "q", spec)
}

fn pod(name: &str, resources: &str, spec: &str) -> String {
    let main = format!("{{name: main, image: 'app:v1', resources: {{{resources}}}}}");
    object("Pod", name, &format!("containers: [{main}], {spec}"))
}

fn claim(name: &str, class: &str, size: &str) -> String {
    let size = format!("resources: {{requests: {{storage: {size}}}}}");
    let spec = format!("storageClassName: '{class}', accessModes: [ReadWriteOnce], {size}");
    object("PersistentVolumeClaim", name, &spec)
}

fn used(bench: &mut Bench) -> Value {
    bench.list(Kind::ResourceQuota)[0]["status"]["used"].clone()
}

/// The message about the one document that is refused.
#[track_caller]
fn refusal(bench: &mut Bench, yaml: &str) -> String {
    let (_, body) = bench.call(Bench::apply_request(yaml));
    let [error] = body["errors"].items() else { panic!("{body}") };
    error["message"].text().to_owned()
}

#[test]
fn a_quota_stops_a_deployment_at_its_bound_until_it_is_raised() {
    let mut bench = Bench::with_nodes(&["a"]);
    let web = deployment(5, "image: 'app:v1', resources: {limits: {cpu: 10m, memory: 1Mi}}");
    bench.apply(&(web + &quota("hard: {pods: 9, cpu: 35m, limits.memory: 1Gi}")));
    let three = json!({ "pods": "3", "cpu": "30m", "limits.memory": "3Mi" });
    assert_eq!((bench.spread(), used(&mut bench)), (vec![3], three.clone()));
    let status = bench.list(Kind::Deployment)[0]["status"].clone();
    let why = "exceeded quota: q, requested: cpu=10m, used: cpu=30m, limited: cpu=35m";
    assert!(status.condition("ReplicaFailure")["message"].text().ends_with(why), "{status}");

    let commits = bench.commits;
    bench.wait(60);
    assert_eq!(bench.commits, commits, "trying again wrote something");
    let mut bench = bench.restart();
    bench.connect("a");
    assert_eq!(used(&mut bench), three);

    bench.apply(&quota("hard: {pods: 9}"));
    bench.wait(5);
    assert_eq!((bench.spread(), used(&mut bench)), (vec![5], json!({ "pods": "5" })));
    bench.delete(Kind::Deployment, "web");
    assert_eq!(used(&mut bench), json!({ "pods": "0" }));
}

#[test]
fn the_writes_of_one_request_count_against_each_other_and_a_refused_one_counts_for_nothing() {
    let mut bench = Bench::with_nodes(&[]);
    let pods = |names: &[&str]| String::from_iter(names.iter().map(|name| pod(name, "", "")));
    let two = quota("hard: {pods: 2}");
    assert_eq!(
        refusal(&mut bench, &(pods(&["a", "b", "c"]) + &two)),
        "pods \"c\" is forbidden: exceeded quota: q, requested: pods=1, used: pods=2, limited: pods=2"
    );
    bench.apply(&(pods(&["a"]) + &two));
    refusal(&mut bench, &pods(&["b", "c"]));
    bench.apply(&pods(&["a", "b"]));

    // Over its quota, a namespace keeps what it has and can still change it.
    bench.apply(&quota("hard: {pods: 1}"));
    bench.patch(Kind::Pod, "a", json!({ "metadata": { "labels": { "a": "b" } } }));
    assert_eq!(used(&mut bench), json!({ "pods": "2" }));
}

#[test]
fn requests_in_one_turn_never_share_the_last_place() {
    let mut bench = Bench::with_nodes(&[]);
    bench.apply(&quota("hard: {count/configmaps: 2}"));
    let request = Request::new(Method::Post, Kind::ConfigMap.path(Some("default"), None))
        .with_body("", to_bytes(&json!({ "metadata": { "generateName": "c" } })));
    let refusals = [(); 4].map(|()| {
        let route = crate::api::Route::parse(&request.path).unwrap();
        crate::api::mutate(&mut bench.core.state, route, &request).err().map(|status| status.code)
    });
    assert_eq!(refusals, [None, None, Some(403), Some(403)]);
}

#[test]
fn services_and_claims_are_charged_for_what_they_take() {
    let mut bench = Bench::with_nodes(&[]);
    let fast = "fast.storageclass.storage.k8s.io/requests.storage";
    let hard = format!("hard: {{services.nodeports: 1, requests.storage: 1Gi, {fast}: 5Mi}}");
    let claims = claim("a", "fast", "4Mi") + &claim("b", "", "6Mi");
    bench.apply(&(quota(&hard) + &service("one", "name: a") + &claims));
    let want = json!({ "services.nodeports": "1", "requests.storage": "10Mi", fast: "4Mi" });
    assert_eq!(used(&mut bench), want);
    assert!(refusal(&mut bench, &claim("c", "fast", "2Mi")).contains(&format!("{fast}=2Mi")));

    let inner = |name| service(name, "name: a").replace("NodePort", "ClusterIP");
    bench.apply(&inner("two"));
    assert!(refusal(&mut bench, &service("two", "name: a")).contains("services.nodeports=1"));
    bench.apply(&(inner("one") + &service("two", "name: a")));
}

#[test]
fn a_scope_picks_the_pods_that_count() {
    let across = "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
                  [{topologyKey: a, namespaceSelector: {}}]}}";
    let class = |test| {
        format!("scopeSelector: {{matchExpressions: [{{scopeName: PriorityClass, {test}}}]}}")
    };
    let mut bench = Bench::with_nodes(&[]);
    bench.apply(
        &("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1}\n"
            .to_owned()
            + &pod("plain", "", "")
            + &pod("sized", "requests: {cpu: 1m}", "")
            + &pod("urgent", "", "priorityClassName: high")
            + &pod("sociable", "", across)),
    );
    for (scope, count) in [
        ("scopes: [Terminating]".to_owned(), "0"),
        ("scopes: [NotTerminating, BestEffort]".into(), "3"),
        ("scopes: [NotTerminating, NotBestEffort]".into(), "1"),
        ("scopes: [CrossNamespacePodAffinity]".into(), "1"),
        (class("operator: In, values: [high]"), "1"),
        (class("operator: NotIn, values: [high]"), "3"),
    ] {
        bench.apply(&quota(&format!("hard: {{pods: 9}}, {scope}")));
        assert_eq!(used(&mut bench)["pods"], count, "{scope}");
        bench.delete(Kind::ResourceQuota, "q");
    }
    bench.apply(&quota("hard: {pods: 1}, scopes: [NotBestEffort]"));
    assert!(refusal(&mut bench, &pod("more", "limits: {cpu: 1m}", "")).contains("exceeded"));
    bench.apply(&pod("more", "", ""));
}

#[test]
fn a_pod_that_is_written_off_leaves_room_for_its_replacement() {
    let mut bench = Bench::with_nodes(&["a", "b"]);
    bench.apply(&(deployment(2, "image: 'app:v1'") + &quota("hard: {pods: 2}")));
    let lost = bench.device("b").peer.clone();
    bench.core.receive(Input::Closed(lost));
    bench.wait(60);
    assert_eq!((bench.spread()[0], used(&mut bench)), (2, json!({ "pods": "2" })));
}

#[test]
fn a_limit_range_gives_the_defaults_that_a_quota_demands() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&quota("hard: {cpu: 1, limits.memory: 1Gi}"));
    assert!(
        refusal(&mut bench, &pod("p", "", ""))
            .ends_with("failed quota: q: must specify cpu for: main; limits.memory for: main")
    );
    let defaults = "limits: [{type: Container, default: {memory: 8Mi}, defaultRequest: {cpu: 5m}}]";
    let all = pod("p", "", "") + &object("LimitRange", "r", defaults) + "---\n";
    let all = all + &deployment(2, "image: 'app:v1'");
    bench.apply(&all);
    assert_eq!(used(&mut bench), json!({ "cpu": "15m", "limits.memory": "24Mi" }));
    assert_eq!(bench.apply(&all), ["unchanged"; 3]);
    assert!(
        refusal(&mut bench, &pod("big", "requests: {memory: 9Mi}", "")).contains("limit of 8Mi")
    );
}

#[test]
fn a_limit_range_bounds_containers_pods_and_claims() {
    let mut bench = Bench::with_nodes(&[]);
    let sidecar = "initContainers: [{name: side, image: a, restartPolicy: Always, \
                   resources: {limits: {cpu: 600m}}}]";
    for (item, refused, why) in [
        (
            "Container, min: {cpu: 5m}",
            pod("p", "requests: {cpu: 4m}", ""),
            "minimum cpu usage per Container is 5m, but request is 4m",
        ),
        (
            "Container, max: {cpu: 1}",
            pod("p", "limits: {cpu: 2}", ""),
            "maximum cpu usage per Container is 1, but limit is 2",
        ),
        (
            "Pod, max: {cpu: 1}",
            pod("p", "", ""),
            "maximum cpu usage per Pod is 1.  No limit is specified",
        ),
        ("Pod, max: {cpu: 1}", pod("p", "limits: {cpu: 500m}", sidecar), "but limit is 1100m"),
        (
            "Container, maxLimitRequestRatio: {cpu: 2}",
            pod("p", "requests: {cpu: 2m}, limits: {cpu: 5m}", ""),
            "cpu max limit to request ratio per Container is 2, but provided ratio is 2.500000",
        ),
        (
            "PersistentVolumeClaim, max: {storage: 1Mi}",
            claim("c", "", "2Mi"),
            "is 1Mi, but request is 2Mi",
        ),
    ] {
        bench.apply(&object("LimitRange", "r", &format!("limits: [{{type: {item}}}]")));
        let refusal = refusal(&mut bench, &refused);
        assert!(refusal.ends_with(why), "{refusal}");
    }
    bench.apply(&(claim("c", "", "1Mi") + &pod("p", "", "")));
}

#[test]
fn a_rollout_ends_under_a_quota_that_is_full() {
    for (kind, fields) in [
        ("Deployment", "replicas: 4"),
        ("Deployment", "replicas: 4, strategy: {type: Recreate}"),
        ("DaemonSet", "minReadySeconds: 1"),
    ] {
        let mut bench = Bench::with_nodes(&["a", "b", "c", "d"]);
        bench.apply(&quota("hard: {pods: 4}"));
        for image in ["app:v1", "app:v2"] {
            bench.apply(&format!(
                "{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: web}}, spec: {{{fields}, \
                 selector: {{matchLabels: {{app: web}}}}, template: {{metadata: {{labels: {{app: web}}}}, \
                 spec: {{containers: [{{name: main, image: '{image}'}}]}}}}}}}}"
            ));
            bench.wait(120);
            let pods = bench.list(Kind::Pod);
            let images =
                Vec::from_iter(pods.iter().map(|it| &it["spec"]["containers"][0]["image"]));
            assert_eq!(images, [image; 4], "{kind} with {fields}");
        }
    }
}
