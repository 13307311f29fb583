use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use skerry_tests::manifest::config_map;
use skerry_tests::{Client, Cluster, PATIENCE, prebuilt_guest, program, run};

use super::{extract, kubectl};
use crate::clients::tool;
use crate::support::mqtt;
use crate::support::pods::secret;

fn create_user(cluster: &Cluster, name: &str, flags: &str) -> Client {
    cluster.skerry(&format!("user create {name} {flags}")).success();
    let config = cluster.scratch.path(format!("{name}.conf"));
    assert_eq!(config.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    Client { config: Some(config), scratch: cluster.scratch.clone() }
}

#[test]
fn a_user_has_the_same_rights_at_every_door_until_deleted() {
    let Some(_) = program("kubectl").and(program("mosquitto_rr")) else { return };
    let mut cluster = Cluster::start();
    let ann = create_user(&cluster, "ann", "--group shop-team -n shop");
    cluster.skerry("user create ann").failure(&["ann.conf exists"]);
    cluster.skerry("user create ann -o again.conf").failure(&["already exists"]);
    cluster.skerry("user create admin").failure(&["admin.conf"]);
    let refusal = r#"pods is forbidden: User "ann" cannot list resource "pods" in API group "" in the namespace "shop""#;
    ann.skerry("get pods").failure(&[refusal]);
    kubectl(&cluster, &ann, "get pods").failure(&[refusal]);

    kubectl(&cluster, &cluster, "create namespace shop").success();
    let bind = "create rolebinding team -n shop --clusterrole admin --group shop-team";
    kubectl(&cluster, &cluster, bind).success();
    cluster.restart_controller();
    ann.apply(secret("key", json!({ "a": "b" })));
    assert!(kubectl(&cluster, &ann, "get secrets").success().contains("key"));
    assert!(kubectl(&cluster, &ann, "auth whoami").success().contains("[shop-team system:auth"));
    assert_eq!(kubectl(&cluster, &ann, "auth can-i delete pods").success(), "yes\n");
    assert_eq!(kubectl(&cluster, &ann, "auth can-i delete pods -n default").stdout, "no\n");
    let all = kubectl(&cluster, &ann, "auth can-i --list").success();
    assert!(all.contains("rolebindings.rbac") && all.contains("[/openapi/*]"), "{all}");

    for closed in [
        "get secrets -n default",
        "get nodes",
        "top nodes",
        "token create",
        "backup all.bak",
        "user create mallory --group system:masters",
        "get secrets --as admin",
    ] {
        ann.skerry(closed).failure(&["forbidden"]);
    }
    run(ann.command("push").arg(prebuilt_guest("hello")).arg("a:1"), "").failure(&["blobs"]);
    for closed in
        ["get --raw /metrics", "get --raw /apis/skerry.dev/v1/backup", "get pods --as admin"]
    {
        kubectl(&cluster, &ann, closed).failure(&["forbidden"]);
    }
    // A namespace in the path must not bring what is in none within a RoleBinding's reach.
    kubectl(
        &cluster,
        &cluster,
        "create rolebinding all -n shop --clusterrole cluster-admin --user bob",
    )
    .success();
    for path in ["api/v1", "apis/metrics.k8s.io/v1beta1"] {
        let get = format!("get --as bob --raw /{path}/namespaces/shop/nodes");
        kubectl(&cluster, &cluster, &get).failure(&["NotFound"]);
    }
    kubectl(&cluster, &ann, "create rolebinding more --clusterrole cluster-admin --user ann")
        .failure(&["not currently held"]);
    kubectl(&cluster, &ann, "create role wide --verb get --resource nodes")
        .failure(&["not currently held: get nodes"]);

    // One object that is out of bounds stops a whole apply, by `skerry` or by plain MQTT.
    let placed = |namespace: &str| {
        let mut map = config_map("note", json!({}));
        map["metadata"]["namespace"] = namespace.into();
        map.to_string()
    };
    let both = format!("{}\n---\n{}", placed("shop"), placed("default"));
    ann.try_apply(&both).failure(&["<stdin>:3", r#"in the namespace "default""#]);
    for (field, file) in [("certificate", "ann.crt"), ("key", "ann.key")] {
        let template = format!(r#"index .users 0 "user" "client-{field}-data""#);
        extract(&cluster, &ann, "config view --raw", &template, file);
    }
    let publish = |manifest: &str| {
        let mut command = mqtt::stranger("mosquitto_rr", &cluster).unwrap();
        command
            .current_dir(cluster.scratch.path(""))
            .args(["--cert", "ann.crt", "--key", "ann.key"]);
        command.args(["-t", "skerry/default/apply/ann", "-e", "skerry/default/result/ann"]);
        run(command.args(["-m", manifest, "-W", &PATIENCE.as_secs().to_string()]), "")
    };
    assert_eq!(publish(&both).json()["errors"][0]["document"], 1);
    assert_eq!(cluster.names("configmaps -A"), [""; 0]);
    assert_eq!(publish(&placed("shop")).json()["applied"], true);

    // As in Kubernetes, acting as a user does not bring the user's groups along.
    cluster.skerry("get secrets -n shop --as ann").failure(&["forbidden"]);
    assert_eq!(cluster.names("secrets -n shop --as ann --as-group shop-team"), ["key"]);
    kubectl(&cluster, &cluster, "get secrets -n shop --as ann --as-group shop-team").success();
    kubectl(&cluster, &cluster, "get secrets -A --as ann --as-group shop-team")
        .failure(&["cluster scope"]);

    // Her old keys open nothing, not even once the name is in use again.
    cluster.skerry("delete user ann").success();
    kubectl(&cluster, &ann, "get secrets").failure(&["logged in"]);
    cluster.skerry("user create ann --group shop-team -o again.conf").success();
    kubectl(&cluster, &ann, "get secrets").failure(&["logged in"]);
    ann.skerry("get secrets").failure(&[]);
    assert!(!publish(&placed("shop")).stdout.contains("applied"));
    ann.skerry("get secrets -n shop --config again.conf").success();
}

#[test]
fn a_service_accounts_token_has_its_rights_and_dies_with_it() {
    let Some(_) = program("kubectl") else { return };
    let cluster = Cluster::start();
    let admin = |arguments: &str| kubectl(&cluster, &cluster, arguments).success();
    admin("create namespace ci");
    admin("create serviceaccount robot -n ci");
    assert_eq!(cluster.names("serviceaccounts -n ci"), ["default", "robot"]);
    admin("create configmap mine -n ci");
    admin("create configmap other -n ci");
    admin("create role one -n ci --verb get,watch,list --resource configmaps --resource-name mine");
    admin("create rolebinding one -n ci --role one --serviceaccount ci:robot");

    let token = admin("create token robot -n ci --duration 10m");
    admin(&format!("config set-credentials robot --token {token}"));
    let robot =
        |arguments: &str| kubectl(&cluster, &cluster, &format!("--user robot -n ci {arguments}"));
    assert!(robot("auth whoami").success().contains("system:serviceaccount:ci:robot"));
    robot("get configmap mine").success();
    robot("get configmaps --field-selector metadata.name=mine").success();
    for closed in
        ["get configmap other", "get configmaps", "delete configmap mine", "create token default"]
    {
        robot(closed).failure(&["forbidden"]);
    }

    let mut watch = tool(&cluster, "kubectl").unwrap();
    watch.args("--user robot -n ci get configmap mine --watch --show-labels".split(' '));
    let mut watch = cluster.scratch.spawn("watch", watch);
    watch.wait_for_log("LABELS");
    admin("label configmap mine -n ci when=before");
    watch.wait_for_log("when=before");

    admin("delete serviceaccount robot -n ci");
    admin("create serviceaccount robot -n ci");
    admin("label configmap mine -n ci when=after --overwrite");
    watch.wait();
    assert!(!watch.log().contains("when=after"), "{}", watch.log());
    robot("get configmap mine").failure(&["Unauthorized"]);
    admin("delete namespace ci");
}
