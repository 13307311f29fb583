use std::fs;
use std::process::Command;

use serde_json::json;
use skerry_tests::manifest::config_map;
use skerry_tests::{Cluster, binary, checkout, program, run};

use crate::support::pods::secret;

fn write_map(cluster: &Cluster, directory: &str, name: &str, value: &str) {
    let map = config_map(name, json!({ "value": value }));
    cluster.scratch.write(format!("{directory}/{name}.json"), map.to_string());
}

/// Without the sets' own records.
fn maps(cluster: &Cluster) -> String {
    let names = cluster.names("configmaps");
    Vec::from_iter(names.into_iter().filter(|name| !name.starts_with("skerry-set-"))).join(" ")
}

#[test]
fn prune_deletes_only_what_it_applied_and_stops_at_a_broken_directory() {
    let cluster = Cluster::start();
    let remove = |file: &str| fs::remove_file(cluster.scratch.path(file)).unwrap();
    let prune = |more: &str| cluster.skerry(&format!("apply -R -f site --prune {more}"));
    for name in ["gone", "moved", "remade", "stays"] {
        write_map(&cluster, "site", name, "1");
    }
    write_map(&cluster, "site/deep", "deep", "1");
    cluster
        .scratch
        .write("site/space.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: space}}");
    write_map(&cluster, "other/site", "theirs", "1");
    cluster.apply(config_map("by-hand", json!({})));
    prune("").success();
    cluster.skerry("apply -f other/site --prune").success();
    assert!(!cluster.skerry("apply -R -f site").success().contains("configured"));
    let record = cluster.list("configmaps");
    prune("").success();
    assert_eq!(cluster.list("configmaps"), record, "a run that changes nothing writes nothing");

    let everything = "by-hand deep gone moved remade stays theirs";
    cluster.skerry("apply -f site --prune").failure(&["last applied with -R"]);
    for (content, words) in
        [("", "is empty"), ("\u{feff}\r\n", "is empty"), ("kind: [", "gone.json:1")]
    {
        cluster.scratch.write("site/gone.json", content);
        prune("").failure(&[words]);
    }
    fs::rename(cluster.scratch.path("site"), cluster.scratch.path("away")).unwrap();
    fs::create_dir(cluster.scratch.path("site")).unwrap();
    prune("").failure(&["has no .yaml"]);
    fs::copy(cluster.scratch.path("other/site/theirs.json"), cluster.scratch.path("site/x.json"))
        .unwrap();
    prune("--max-prune 4").failure(&["prune 5 of the 6 objects", "nothing was changed"]);
    remove("site/x.json");
    fs::rename(cluster.scratch.path("away"), cluster.scratch.path("site")).unwrap();
    assert_eq!(maps(&cluster), everything);

    // A copy that strays into another set, and is taken out again, is still the first set's.
    write_map(&cluster, "other/site", "gone", "1");
    cluster.skerry("apply -f other/site --prune").success();
    remove("other/site/gone.json");
    cluster.skerry("apply -f other/site --prune").success();
    assert_eq!(maps(&cluster), everything);
    cluster.skerry("apply --prune -f site/moved.json site/stays.json").failure(&["--set NAME"]);

    // Of four that leave, one has moved to another set, one is a namesake, and one holds others.
    write_map(&cluster, "other/site", "moved", "1");
    cluster.skerry("apply -f other/site --prune").success();
    let copy = cluster.get("configmap remade")["metadata"]["labels"].clone();
    cluster.skerry("delete configmap remade").success();
    let mut remade = config_map("remade", json!({}));
    remade["metadata"]["labels"] = copy;
    cluster.apply(remade);
    for file in ["gone.json", "moved.json", "remade.json", "space.yaml"] {
        remove(&format!("site/{file}"));
    }
    assert!(prune("--dry-run").success().contains("configmap/gone pruned (server dry run)"));
    let shown = cluster.skerry("diff -R -f site --prune");
    assert!(shown.stdout.starts_with("--- live/default/configmap/gone\n"), "{shown}");
    assert_eq!(maps(&cluster), everything);
    let pruned = prune("");
    assert!(pruned.stderr.contains("namespace/space is not pruned"), "{pruned}");
    assert_eq!(maps(&cluster), everything.replace(" gone", ""));
    assert_eq!(cluster.names("namespaces"), ["default", "space"]);
}

#[test]
fn diff_shows_what_apply_would_change_and_no_secret() {
    let cluster = Cluster::start();
    let diff = |code| {
        let output = cluster.skerry("diff -f site");
        assert_eq!(output.status.code(), Some(code), "{output}");
        output.stdout
    };
    let write_secret = |changing: &str| {
        let data = json!({ "same": "hunter2", "changing": changing });
        cluster.scratch.write("site/key.json", secret("key", data).to_string());
    };
    let in_new_namespace = |name: usize| {
        format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: m{name}, namespace: new}}}}\n"
        )
    };
    let many: String = (0..150).map(in_new_namespace).collect();
    cluster.scratch.write(
        "site/many.yaml",
        many + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: new}}",
    );
    write_map(&cluster, "site", "note", "low");
    write_secret("first");
    let fresh = diff(1);
    assert_eq!(fresh.matches("+++ merged/").count(), 153);
    assert_eq!(cluster.names("configmaps -A"), [""; 0]);
    cluster.skerry("apply -f site").success();
    assert_eq!(diff(0), "");

    write_map(&cluster, "site", "note", "high");
    write_secret("second");
    let changed = diff(1);
    let lines = changed.lines().filter(|line| line.starts_with("-  ") || line.starts_with("+  "));
    assert_eq!(
        Vec::from_iter(lines.map(|line| line.replace(['"', '\''], ""))),
        [
            "-  changing: *** (before)",
            "+  changing: *** (after)",
            "-  value: low",
            "+  value: high"
        ]
    );
    // As they were written, and in base64.
    for value in ["hunter2", "first", "second", "aHVudGVyMg", "Zmlyc3Q", "c2Vjb25k"] {
        assert!(!fresh.contains(value) && !changed.contains(value), "{value}");
    }
    cluster.scratch.write("site/slip.yaml", "kind: Pdo");
    diff(2);
    assert_eq!(cluster.skerry("diff --no-such-flag").status.code(), Some(2));
}

#[test]
fn the_recipe_keeps_a_cluster_in_step_with_a_repository() {
    let Some(_) = program("git") else { return };
    let cluster = Cluster::start();
    cluster.skerry("user create git").success();
    cluster.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": { "name": "git" },
        "roleRef": { "kind": "ClusterRole", "name": "edit" }, "subjects": [{ "kind": "User", "name": "git" }],
    }));
    let git = |arguments: &str| {
        let mut command = cluster.scratch.isolate(program("git").unwrap());
        command.args(["-C", "fleet", "-c", "user.name=test", "-c", "user.email=test@example.com"]);
        run(command.args(arguments.split(' ')), "").success();
    };
    let sync = |branch: &str, more: &[&str]| {
        let mut command =
            cluster.scratch.isolate(Command::new(checkout().join("manifests/gitops/sync.sh")));
        let path = format!(
            "{}:{}",
            binary("skerry").parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        command.env("PATH", path).env("SKERRY_CONFIG", "git.conf");
        let repository = format!("file://{}", cluster.scratch.path("fleet").display());
        run(command.args([&repository, branch, "prod", "fleet"]).args(more), "")
    };
    let commit_and_sync = || {
        git("add --all");
        git("commit --message change");
        sync("main", &[])
    };
    write_map(&cluster, "fleet/prod", "a", "1");
    write_map(&cluster, "fleet/prod/north", "b", "1");
    git("init --initial-branch main");
    commit_and_sync().success();
    assert_eq!(maps(&cluster), "a b");

    git("rm prod/north/b.json");
    write_map(&cluster, "fleet/prod", "c", "1");
    commit_and_sync().success();
    cluster.skerry(r#"patch configmap a -p {"data":{"value":"drifted"}}"#).success();
    sync("main", &[]).success();
    assert_eq!(cluster.get("configmap a")["data"]["value"], "1");

    sync("no-such-branch", &[]).failure(&["no-such-branch"]);
    git("rm prod/a.json prod/c.json");
    write_map(&cluster, "fleet/prod", "unrelated", "1");
    commit_and_sync().failure(&["prune 2 of the 2 objects"]);
    assert_eq!(maps(&cluster), "a c");
    sync("main", &["--max-prune", "2"]).success();
    assert_eq!(maps(&cluster), "unrelated");
}
