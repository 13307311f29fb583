//! The HorizontalPodAutoscaler.

use skerry_protocol::Millicores;
use skerry_protocol::query::Load;

use super::*;

const SCALER: &str = "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\nmetadata: {name: web}\n\
    spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 10}\n";

/// Runs rounds in which the pods share this load, and returns the replicas after them.
fn rounds(bench: &mut Bench, count: u32, millicores: u64) -> u32 {
    for _ in 0..count {
        bench.wait(15);
        let pods: usize = bench.spread().iter().sum();
        let load = Load { cpu: Millicores(millicores / pods as u64), memory_bytes: 0 };
        for output in std::mem::take(&mut bench.spilled) {
            let Output::Measure(nodes) = output else { continue };
            let readings = nodes.into_keys().map(|node| {
                let pods = bench.devices[node.as_str()].assignment.iter().flat_map(|it| &it.pods);
                let pods = pods.map(|pod| (pod.uid, vec![("main".into(), load)])).collect();
                (node, pods)
            });
            let input = Input::Measured(readings.collect());
            bench.core.receive(input);
            bench.run();
        }
    }
    bench.get(Kind::Deployment, "web")["spec"]["replicas"].count()
}

#[test]
fn an_autoscaler_follows_load_but_not_silence() {
    let mut bench = Bench::with_nodes(&["a", "b"]);
    bench.apply(&deployment(1, "image: 'app:v1'"));
    bench.apply(SCALER);
    assert_eq!(rounds(&mut bench, 1, 480), 1);
    assert!(
        bench.told("FailedGetResourceMetric")[0]
            .contains("missing request for cpu in container main")
    );

    bench.apply(&deployment(1, "image: 'app:v1', resources: {requests: {cpu: 100m}}"));
    assert_eq!([(); 3].map(|()| rounds(&mut bench, 1, 480)), [4, 6, 6]);
    let status = bench.get(Kind::HorizontalPodAutoscaler, "web")["status"].take();
    assert_eq!(status["currentMetrics"][0]["resource"]["current"]["averageUtilization"], 80);

    ["a", "b"].into_iter().for_each(|name| bench.unplug(name));
    assert_eq!(rounds(&mut bench, 40, 0), 6);
    ["a", "b"].into_iter().for_each(|name| bench.connect(name));
    assert_eq!([19, 1].map(|count| rounds(&mut bench, count, 0)), [6, 1]);

    bench.delete(Kind::HorizontalPodAutoscaler, "web");
    bench.wait(60);
    assert!(!bench.spilled.iter().any(|output| matches!(output, Output::Measure(_))));
}
