use skerry_objects::manifest;

use super::*;
use crate::access::{self, Caller, Question};
use crate::admission::{self, Write};
use crate::store::Key;

const RBAC: &str = "apiVersion: rbac.authorization.k8s.io/v1";

fn role(kind: &str, name: &str, rules: &str) -> String {
    format!("---\n{{{RBAC}, kind: {kind}, metadata: {{name: {name}}}, rules: [{rules}]}}\n")
}

/// `role` is `KIND/NAME`.
fn binding(kind: &str, role: &str, user: &str) -> String {
    let (of, name) = role.split_once('/').unwrap();
    format!(
        "---\n{{{RBAC}, kind: {kind}, metadata: {{name: {user}-{name}}}, \
         roleRef: {{kind: {of}, name: {name}}}, subjects: [{{kind: User, name: {user}}}]}}\n"
    )
}

fn rule(group: &str, resources: &str, verbs: &str) -> String {
    format!("{{apiGroups: ['{group}'], resources: [{resources}], verbs: [{verbs}]}}")
}

impl Bench {
    fn acting_as(&self, user: &str, request: Request) -> Result<Caller, String> {
        let request = request.with_header("impersonate-user", user);
        access::authorize(&self.core.state, &Caller::admin(), &request)
            .map_err(|status| status.message)
    }

    fn may(&self, user: &str, method: Method, path: &str) -> bool {
        self.acting_as(user, Request::new(method, path)).is_ok()
    }

    fn may_create(&self, user: &str, yaml: &str) -> Result<(), String> {
        let caller = self.acting_as(user, Request::new(Method::Get, "/api"))?;
        let object = manifest::parse(yaml.as_bytes()).unwrap().remove(0).value;
        let key =
            Key::new(Kind::of(&object).unwrap(), "default", object["metadata"]["name"].text());
        let write =
            Write { key: &key, subresource: "", old: None, new: Some(&object), dry_run: false };
        admission::review(&self.core.state, &caller, &write).map(drop).map_err(|it| it.message)
    }

    fn ask(&self, path: &str, spec: Value) -> Value {
        let question = Question::of(&Request::new(Method::Post, path)).unwrap();
        let (core, asked) = (&self.core, json!({ "spec": spec }));
        let answer = question.answer(&core.state, &core.authority, &Caller::admin(), &asked);
        answer.map_or_else(|status| status.to_json(), |answer| answer["status"].clone())
    }

    fn token(&self, spec: Value) -> Value {
        self.ask("/api/v1/namespaces/default/serviceaccounts/default/token", spec)["token"].clone()
    }

    /// The user's name, or why there is none.
    fn holder(&self, token: &Value) -> String {
        let status =
            self.ask("/apis/authentication.k8s.io/v1/tokenreviews", json!({ "token": token }));
        status["error"].as_str().unwrap_or(status["user"]["username"].text()).to_owned()
    }
}

#[test]
fn rules_mean_what_they_mean_in_kubernetes() {
    use Method::{Delete, Get, Patch, Post};
    let mut bench = Bench::with_nodes(&[]);
    let named = "{apiGroups: [''], resources: [secrets], resourceNames: [one], verbs: ['*']}";
    let paths = "{nonResourceURLs: [/metrics, '/debug/*'], verbs: [get]}";
    let rules =
        [named, paths, &rule("*", "'*/scale'", "patch"), &rule("", "pods", "get")].join(",");
    bench.apply(
        &[
            role("ClusterRole", "mixed", &rules),
            role("ClusterRole", "reader", &rule("*", "'*'", "get, list, watch")),
            binding("RoleBinding", "ClusterRole/mixed", "near"),
            binding("ClusterRoleBinding", "ClusterRole/mixed", "far"),
            binding("ClusterRoleBinding", "ClusterRole/reader", "reader"),
            binding("RoleBinding", "ClusterRole/view", "viewer"),
            binding("RoleBinding", "ClusterRole/admin", "owner"),
            binding("RoleBinding", "Role/missing", "dangling"),
        ]
        .concat(),
    );
    for (user, method, path, allowed) in [
        ("near", Get, "/api/v1/namespaces/default/pods/p", true),
        ("near", Get, "/api/v1/namespaces/other/pods/p", false),
        ("far", Get, "/api/v1/namespaces/other/pods/p", true),
        ("far", Get, "/api/v1/namespaces/other/pods", false),
        ("far", Get, "/api/v1/namespaces/other/pods/p/log", false),
        ("far", Delete, "/api/v1/namespaces/a/secrets/one", true),
        ("far", Delete, "/api/v1/namespaces/a/secrets/two", false),
        ("far", Delete, "/api/v1/namespaces/a/secrets", false),
        ("far", Patch, "/apis/apps/v1/namespaces/a/deployments/d/scale", true),
        ("far", Patch, "/apis/apps/v1/namespaces/a/deployments/d", false),
        ("far", Get, "/debug/x/y", true),
        ("far", Get, "/metrics/x", false),
        ("near", Get, "/metrics", false),
        ("reader", Get, "/api/v1/secrets", true),
        ("reader", Get, "/apis/skerry.dev/v1/backup", false),
        ("reader", Get, "/api/v1/namespaces/a/pods/p/portforward", false),
        ("viewer", Get, "/api/v1/namespaces/default/pods/p/log", true),
        ("viewer", Get, "/api/v1/namespaces/default/secrets", false),
        ("viewer", Post, "/api/v1/namespaces/default/pods", false),
        ("owner", Get, "/api/v1/namespaces/default/pods", true),
        ("owner", Post, "/api/v1/namespaces/default/secrets", true),
        ("owner", Post, "/apis/skerry.dev/v1/tokens", false),
        ("owner", Post, "/apis/skerry.dev/v1/restore/resume", false),
        ("dangling", Get, "/api/v1/namespaces/default/pods", false),
        ("dangling", Get, "/apis/apps/v1", true),
        ("system:anonymous", Get, "/apis/apps/v1", false),
    ] {
        assert_eq!(bench.may(user, method, path), allowed, "{user} {method:?} {path}");
    }
    bench.delete(Kind::ClusterRoleBinding, "far-mixed");
    assert!(!bench.may("far", Get, "/metrics"));
    assert!(bench.restart().may("near", Get, "/api/v1/namespaces/default/pods/p"));
}

#[test]
fn nobody_grants_what_they_do_not_hold() {
    let mut bench = Bench::with_nodes(&[]);
    let rbac = "rbac.authorization.k8s.io";
    let maker = [
        rule(rbac, "'*'", "create"),
        rule("skerry.dev", "users", "create"),
        rule("", "pods", "get"),
    ];
    let bind = format!(
        "{{apiGroups: [{rbac}], resources: [clusterroles], resourceNames: [edit], verbs: [bind]}}"
    );
    bench.apply(
        &[
            role("ClusterRole", "maker", &maker.join(",")),
            role("Role", "trusted", &[bind, rule(rbac, "roles", "escalate")].join(",")),
            binding("ClusterRoleBinding", "ClusterRole/maker", "maker"),
            binding("ClusterRoleBinding", "ClusterRole/maker", "trusted"),
            binding("RoleBinding", "Role/trusted", "trusted"),
            binding("RoleBinding", "ClusterRole/admin", "owner"),
        ]
        .concat(),
    );
    let pods = |resources, verbs| role("Role", "r", &rule("", resources, verbs));
    let gathering = format!(
        "{{{RBAC}, kind: ClusterRole, metadata: {{name: r}}, aggregationRule: {{clusterRoleSelectors: [{{}}]}}}}"
    );
    let user = "{apiVersion: skerry.dev/v1, kind: User, metadata: {name: owner}}".to_owned();
    for (who, manifest, refusal) in [
        ("maker", pods("pods", "get"), ""),
        ("maker", pods("pods", "get, list"), "not currently held: list pods"),
        ("maker", pods("pods", "'*'"), "held: * pods"),
        ("maker", pods("'*'", "get"), "held: get *"),
        ("maker", pods("pods/log", "get"), "held: get pods/log"),
        ("maker", gathering, "held: * *.*"),
        ("maker", binding("RoleBinding", "ClusterRole/view", "maker"), "not currently held"),
        ("maker", binding("RoleBinding", "Role/later", "maker"), "not found"),
        ("maker", user, "cannot impersonate"),
        ("owner", binding("RoleBinding", "ClusterRole/edit", "friend"), ""),
        ("owner", binding("RoleBinding", "ClusterRole/cluster-admin", "owner"), "not currently"),
        ("owner", binding("ClusterRoleBinding", "ClusterRole/view", "owner"), "cannot create"),
        ("trusted", pods("'*'", "'*'"), ""),
        ("trusted", binding("RoleBinding", "ClusterRole/edit", "friend"), ""),
        ("trusted", binding("RoleBinding", "ClusterRole/admin", "friend"), "not currently"),
        ("trusted", binding("ClusterRoleBinding", "ClusterRole/edit", "friend"), "not currently"),
    ] {
        let why = bench.may_create(who, &manifest).err().unwrap_or_default();
        assert!(why.contains(refusal) && why.is_empty() == refusal.is_empty(), "{manifest}{why}");
    }
}

#[test]
fn an_aggregated_role_follows_its_parts_and_the_built_in_ones_come_back() {
    let mut bench = Bench::with_nodes(&[]);
    let part = role("ClusterRole", "part", &rule("x.example", "buoys", "list")).replace(
        "name: part",
        "name: part, labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}",
    );
    bench.apply(&(part + &binding("ClusterRoleBinding", "ClusterRole/admin", "owner")));
    assert!(bench.may("owner", Method::Get, "/apis/x.example/v1/buoys"));
    bench.delete(Kind::ClusterRole, "part");
    assert!(!bench.may("owner", Method::Get, "/apis/x.example/v1/buoys"));

    bench.delete(Kind::ClusterRole, "system:aggregate-to-view");
    assert!(!bench.may("owner", Method::Get, "/api/v1/pods"));
    let mut bench = bench.restart();
    assert!(bench.may("owner", Method::Get, "/api/v1/pods"));
    let all =
        |bench: &mut Bench| [bench.list(Kind::ClusterRole), bench.list(Kind::ClusterRoleBinding)];
    assert_eq!(all(&mut bench), all(&mut bench.restart()), "a start rewrites none that is right");
}

#[test]
fn a_token_ends_with_its_time_its_secret_or_its_account() {
    use base64::Engine;
    let mut bench = Bench::with_nodes(&[]);
    let account = "system:serviceaccount:default:default";
    let secret = "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, \
                  metadata: {name: s, annotations: {kubernetes.io/service-account.name: default}}}";
    let from_secret = |bench: &mut Bench| {
        bench.apply(secret);
        let data = bench.list(Kind::Secret)[0]["data"]["token"].clone();
        let token = base64::engine::general_purpose::STANDARD.decode(data.text()).unwrap();
        Value::from(String::from_utf8(token).unwrap())
    };
    let (short, long) = (bench.token(json!({ "expirationSeconds": 600 })), bench.token(json!({})));
    let first = from_secret(&mut bench);
    assert_eq!([&short, &long, &first].map(|token| bench.holder(token)), [account; 3]);
    assert_eq!(bench.token(json!({ "expirationSeconds": 599 })), Value::Null);
    let foreign = bench.token(json!({ "audiences": ["vault"] }));
    assert_eq!(bench.holder(&foreign), "the token is for another audience");
    assert_eq!(Bench::with_nodes(&[]).holder(&long), "invalid bearer token");

    bench.wait(600);
    assert_eq!(
        [&short, &long].map(|token| bench.holder(token)),
        ["the token has expired", account]
    );
    bench.delete(Kind::Secret, "s");
    let second = from_secret(&mut bench);
    assert!(bench.holder(&first).contains("bound to has been deleted"));
    assert_eq!(bench.holder(&second), account);

    // It is made again at once, as another account of the same name.
    bench.delete(Kind::ServiceAccount, "default");
    assert_eq!(bench.list(Kind::ServiceAccount).len(), 1);
    assert_eq!(bench.list(Kind::Secret).len(), 0);
    for token in [long, second] {
        assert_eq!(bench.holder(&token), "the token's service account has been deleted");
    }
}
