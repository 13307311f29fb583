//! A Deployment with standbys, and a workload that goes out in waves.

use serde_json::{Value, json};

use super::others::{object, write};
use super::{CRASHING_IMAGE, DAEMONS, GOOD_IMAGES, delete, pod_spec};
use crate::env::Env;
use crate::host::Host;
use crate::oracle::Oracle;

pub(crate) const GUARDED: &str = "guarded";
/// If it is a Deployment.
pub(crate) const WAVED: &str = "waved";

/// As last written.
pub(super) struct Site {
    guarded: Value,
    waved: Value,
}

fn workload(env: &mut Env, kind: &str, name: &str, notes: Value) -> Value {
    let (labels, mut pod) = (json!({ "app": name }), pod_spec(env));
    pod["containers"][0]["image"] = GOOD_IMAGES[0].into();
    let spec = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    let mut workload = object("apps/v1", kind, name, spec);
    workload["metadata"]["annotations"] = notes;
    workload
}

fn image(workload: &mut Value) -> &mut Value {
    &mut workload["spec"]["template"]["spec"]["containers"][0]["image"]
}

impl Site {
    pub(super) fn new(env: &mut Env, nodes: usize) -> Self {
        let standbys = json!({ "skerry.dev/standbys": env.pick(&["1", "2"]) });
        let mut guarded = workload(env, "Deployment", GUARDED, standbys);
        guarded["spec"]["replicas"] = env.rng.u8(1..=2).into();
        guarded["spec"]["strategy"] =
            json!({ "type": env.pick(&["RollingUpdate", "RollingUpdate", "Recreate"]) });
        let waves = json!({ "skerry.dev/waves": env.pick(&["1", "1, 60%"]), "skerry.dev/wave-soak": "20s" });
        let (kind, name) = env.pick(&[("DaemonSet", DAEMONS), ("Deployment", WAVED)]);
        let mut waved = workload(env, kind, name, waves);
        if name == WAVED {
            waved["spec"]["replicas"] = nodes.into();
        }
        if env.chance(60) {
            waved["spec"]["template"]["spec"]["containers"][0]["ports"] =
                json!([{ "containerPort": 80, "hostPort": 9000 }]);
        }
        Self { guarded, waved }
    }

    pub(super) fn set_up(&self, env: &Env, host: &mut Host) {
        write(env, host, &self.guarded);
        write(env, host, &self.waved);
    }

    pub(super) fn act(&mut self, env: &mut Env, host: &mut Host, oracle: &mut Oracle) {
        let pods = oracle.pod_names();
        match env.rng.u8(..12) {
            0..4 if oracle.has_every_waved_pod() => *image(&mut self.waved) = CRASHING_IMAGE.into(),
            0..7 => *image(&mut self.waved) = env.pick(&GOOD_IMAGES).into(),
            7..9 => *image(&mut self.guarded) = env.pick(&GOOD_IMAGES).into(),
            9 => self.guarded["spec"]["replicas"] = env.rng.u8(0..=2).into(),
            _ if pods.is_empty() => {}
            _ => {
                let name = env.pick(&pods);
                oracle.user_deletes(&name);
                return delete(env, host, "pods", &name);
            }
        }
        self.set_up(env, host);
    }

    /// A version that crashes is left as it is, since its waves must undo it.
    pub(super) fn repair(&mut self, env: &mut Env, host: &mut Host) {
        self.set_up(env, host);
    }
}
