use serde_json::json;
use skerry_tests::manifest::config_map;
use skerry_tests::{Cluster, run};

const DEFINITION: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: buoys.sea.example}
spec:
  group: sea.example
  scope: Namespaced
  names: {kind: Buoy, plural: buoys, shortNames: [by]}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns: [{name: Depth, type: integer, jsonPath: .spec.depth}]
      schema:
        openAPIV3Schema:
          type: object
          properties: {spec: {type: object, properties: {depth: {type: integer}}}}
";

fn buoy(name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: sea.example/v1\nkind: Buoy\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
    )
}

#[test]
fn the_commands_work_on_custom_resources() {
    let cluster = Cluster::start();
    cluster.skerry("get buoys").failure(&["doesn't have a resource type"]);
    let applied = cluster.apply(format!("{}---{DEFINITION}", buoy("a", "depth: 4")));
    assert!(applied.starts_with("buoy.sea.example/a created\n"), "{applied}");
    assert_eq!(cluster.apply(buoy("a", "depth: 7")), "buoy.sea.example/a configured\n");
    cluster.try_apply(buoy("b", "depth: deep")).failure(&["<stdin>:5: spec.depth"]);
    assert_eq!(cluster.skerry("get by").success(), "NAME   DEPTH\na      7\n");
    assert_eq!(cluster.skerry("get buoy/a -o name").success(), "buoy.sea.example/a\n");
    assert!(cluster.skerry("describe buoys a").success().contains("Depth:"));
    let exported = cluster.skerry("get buoy a -o yaml").success();
    assert!(!exported.contains("managedFields"), "{exported}");
    assert!(
        cluster
            .skerry("get buoy a -o yaml --show-managed-fields")
            .success()
            .contains("managedFields")
    );

    let prune = |manifests: String| {
        run(&mut cluster.command("apply --prune --set sea -f -"), manifests).success()
    };
    prune(buoy("b", "") + &buoy("c", ""));
    assert!(prune(buoy("b", "")).contains("buoy.sea.example/c pruned"));

    // In the foreground, the owner stays for as long as what it owns.
    let mut owned = config_map("owned", json!({}));
    owned["metadata"]["finalizers"] = json!(["sea.example/hold"]);
    owned["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "sea.example/v1", "kind": "Buoy", "name": "a", "blockOwnerDeletion": true,
        "uid": cluster.get("buoy a")["metadata"]["uid"],
    }]);
    cluster.apply(&owned);
    cluster.skerry("delete buoy a --cascade=foreground --timeout 1s").failure(&["that it owns"]);
    cluster.skerry(r#"patch cm owned --type merge -p {"metadata":{"finalizers":null}}"#).success();
    run(&mut cluster.command("delete -f -"), buoy("b", "")).success();
    assert_eq!(cluster.names("buoys"), [""; 0]);
}
