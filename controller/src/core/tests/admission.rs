use super::*;

/// `policy` and `binding` are more fields of the two specs.
fn policy(resource: &str, expression: &str, policy: &str, binding: &str) -> String {
    let head = "---\napiVersion: admissionregistration.k8s.io/v1\nmetadata: {name: p}\nkind: ValidatingAdmissionPolicy";
    let action =
        if binding.contains("validationActions") { "" } else { "validationActions: [Deny]," };
    format!(
        "{head}\nspec: {{validations: [{{expression: {expression:?}, message: refused}}], \
         matchConstraints: {{resourceRules: [{{apiGroups: ['*'], apiVersions: [v1], \
         operations: [CREATE, DELETE], resources: [{resource}]}}]}}, {policy}}}\n\
         {head}Binding\nspec: {{policyName: p, {action} {binding}}}\n"
    )
}

#[test]
fn a_policy_judges_what_it_matches_as_its_binding_says() {
    let params = "paramKind: {apiVersion: v1, kind: Namespace}";
    let named =
        |name, missing| format!("paramRef: {{name: {name}, parameterNotFoundAction: {missing}}}");
    let selected = |what| format!("matchResources: {{{what}: {{matchLabels: {{tier: edge}}}}}}");
    let excluded = "matchResources: {excludeResourceRules: [{apiGroups: [''], apiVersions: ['*'], \
                    operations: ['*'], resources: ['*'], resourceNames: [c]}]}";
    for (resource, expression, more, binding, want) in [
        ("configmaps", "false", "", "".into(), "binding 'p' denied request: refused"),
        ("secrets", "false", "", "".into(), "created"),
        ("configmaps/status", "false", "", "".into(), "created"),
        ("'*'", "false", "", excluded.into(), "created"),
        ("'*'", "false", "", selected("objectSelector"), "denied request"),
        ("'*'", "false", "", selected("namespaceSelector"), "created"),
        ("'*'", "false", "", "validationActions: [Warn]".into(), "Validation failed for"),
        ("'*'", "object.nothing", "", "".into(), "no such key: nothing"),
        ("'*'", "object.nothing", "failurePolicy: Ignore", "".into(), "created"),
        (
            "'*'",
            "request.userInfo.username == 'admin' && request.name == 'c'",
            "",
            "".into(),
            "created",
        ),
        (
            "'*'",
            "params.metadata.name == namespaceObject.metadata.name",
            params,
            named("default", "Deny"),
            "created",
        ),
        ("'*'", "true", params, named("gone", "Deny"), "no params found"),
        ("'*'", "false", params, named("gone", "Allow"), "created"),
    ] {
        let (mut bench, manifest) =
            (Bench::with_nodes(&[]), policy(resource, expression, more, &binding));
        bench.apply(&manifest);
        let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, labels: {tier: edge}}}";
        let answer = bench.call(Bench::apply_request(map)).1.to_string();
        assert!(answer.contains(want), "{manifest}\n{answer}");
        let is_stored = want == "created" || binding.contains("Warn");
        assert_eq!(bench.list(Kind::ConfigMap).len(), usize::from(is_stored), "{manifest}");
        // Even a policy that refuses everything can be taken away.
        bench.delete(Kind::ValidatingAdmissionPolicy, "p");
    }
}

#[test]
fn a_refused_rollout_keeps_the_old_pods_says_why_and_goes_on_when_the_policy_goes() {
    for (resource, spec, condition, reason) in [
        ("pods", "object.spec", "ReplicaFailure", "FailedCreate"),
        ("replicasets", "object.spec.template.spec", "Progressing", "ReplicaSetCreateError"),
    ] {
        let mut bench = Bench::with_nodes(&["a"]);
        let images = |bench: &mut Bench| {
            Value::from_iter(
                bench
                    .list(Kind::Pod)
                    .iter()
                    .map(|pod| pod["spec"]["containers"][0]["image"].clone()),
            )
        };
        let shown = |bench: &mut Bench| {
            bench.list(Kind::Deployment)[0]["status"].condition(condition).clone()
        };
        bench.apply(&policy(
            resource,
            &format!("{spec}.containers.all(c, c.image == 'app:v1')"),
            "",
            "",
        ));
        bench.apply(&deployment(2, "image: 'app:v1'"));
        bench.apply(&deployment(2, "image: 'app:v2'"));
        assert_eq!(images(&mut bench), json!(["app:v1", "app:v1"]));
        let why = shown(&mut bench);
        assert!(
            why["reason"] == reason && why["message"].text().ends_with("request: refused"),
            "{why}"
        );
        assert_eq!(bench.list(Kind::Event).iter().filter(|it| it["reason"] == reason).count(), 1);

        let commits = bench.commits;
        bench.wait(60);
        assert_eq!(bench.commits, commits, "trying again writes nothing");
        bench.delete(Kind::ValidatingAdmissionPolicyBinding, "p");
        bench.wait(10);
        assert_eq!(images(&mut bench), json!(["app:v2", "app:v2"]));
        assert_ne!(shown(&mut bench)["reason"], reason);
    }
}
