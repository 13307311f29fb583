//! Which metrics there are. Their names and labels are an interface. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use skerry_protocol::PodUid;
use skerry_protocol::status::{ContainerStatus, Phase, Pressure, Totals, Vitals};
use skerry_sandbox::Usage;

use super::text::Text;
use crate::board::Snapshot;
use crate::machine::Memory;
use crate::post::Figures;

const PHASES: [(Phase, &str); 4] = [
    (Phase::Pending, "Pending"),
    (Phase::Running, "Running"),
    (Phase::Succeeded, "Succeeded"),
    (Phase::Failed, "Failed"),
];

pub(super) struct Readings {
    pub(super) is_linked: bool,
    pub(super) totals: Totals,
    pub(super) snapshot: Arc<Snapshot>,
    /// Of each pod's running containers, by name.
    pub(super) usage: BTreeMap<PodUid, BTreeMap<String, Usage>>,
    pub(super) outboxes: Vec<(String, Figures)>,
    pub(super) vitals: Vitals,
    pub(super) memory: Option<Memory>,
}

impl Readings {
    pub(super) fn page(&self) -> String {
        let mut text = Text::default();
        self.agent(&mut text);
        self.device(&mut text);
        self.pods(&mut text);
        self.outboxes(&mut text);
        text.finish()
    }

    fn agent(&self, text: &mut Text) {
        text.family("skerry_agent_build_info", "The agent's version.")
            .sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
        text.family("skerry_agent_link_up", "Whether the agent is in touch with the controller.")
            .sample(&[], u8::from(self.is_linked));
        let Totals { sent, received, relayed, written } = self.totals;
        for (name, help, bytes) in [
            ("skerry_agent_sent_bytes_total", "Sent to the broker.", sent),
            ("skerry_agent_received_bytes_total", "Received from the broker.", received),
            ("skerry_agent_relayed_bytes_total", "Pods' traffic through the controller.", relayed),
            ("skerry_agent_written_bytes_total", "Written to the disk.", written),
        ] {
            text.family(name, help).sample(&[], bytes);
        }
    }

    fn outboxes(&self, text: &mut Text) {
        let families = [
            ("skerry_outbox_waiting_bytes", "Messages that the broker has yet to get."),
            ("skerry_outbox_delivered_total", "Messages that the broker has taken."),
            ("skerry_outbox_dropped_total", "Old messages that have made way."),
            ("skerry_outbox_refused_total", "New messages that have found no room."),
        ];
        for (at, (name, help)) in
            families.into_iter().enumerate().filter(|_| !self.outboxes.is_empty())
        {
            text.family(name, help);
            for (outbox, Figures { waiting_bytes, delivered, dropped, refused }) in &self.outboxes {
                text.sample(
                    &[("outbox", outbox)],
                    [waiting_bytes, delivered, dropped, refused][at],
                );
            }
        }
    }

    fn device(&self, text: &mut Text) {
        let Vitals { disk, millidegrees, under_voltage } = self.vitals;
        let (free, size) = disk.unzip();
        let (available, total) = self.memory.map(|it| (it.available, it.total)).unzip();
        for (name, help, value) in [
            ("skerry_agent_disk_free_bytes", "Free where the data directory is.", free),
            ("skerry_agent_disk_size_bytes", "The size of that file system.", size),
            ("skerry_agent_memory_available_bytes", "The device's available memory.", available),
            ("skerry_agent_memory_size_bytes", "The device's memory.", total),
            ("skerry_agent_under_voltage", "Whether power is short.", under_voltage.map(u64::from)),
        ] {
            text.single(name, help, value);
        }
        let degrees = millidegrees.map(|millidegrees| f64::from(millidegrees) / 1000.0);
        text.single("skerry_agent_temperature_celsius", "The board's temperature.", degrees);
        text.family("skerry_agent_pressure", "Whether the node is short of the resource.");
        for (pressure, name) in [(Pressure::Memory, "memory"), (Pressure::Disk, "disk")] {
            let is_short = self.snapshot.pressures.contains(&pressure);
            text.sample(&[("resource", name)], u8::from(is_short));
        }
    }

    fn pods(&self, text: &mut Text) {
        text.family("skerry_agent_pods", "The pods on this node.");
        for (phase, name) in PHASES {
            let pods = self.snapshot.pods.iter().filter(|(_, status)| status.phase == phase);
            text.sample(&[("phase", name)], pods.count());
        }

        // A pod that is made again may meet its namesake on the way out, and Prometheus takes a
        // series only once. The one that is ready stands for both.
        let mut pods: Vec<_> = self.snapshot.pods.iter().collect();
        pods.sort_by_key(|(pod, status)| (&pod.record.namespace, &pod.record.name, !status.ready));
        pods.dedup_by_key(|(pod, _)| pod.title());

        let mut containers: Vec<(_, &ContainerStatus, Option<&Usage>)> = Vec::new();
        text.family("skerry_agent_pod_ready", "Whether Services send the pod traffic.");
        for (pod, status) in pods {
            let labels = [("namespace", &*pod.record.namespace), ("pod", &*pod.record.name)];
            text.sample(&labels, u8::from(status.ready));
            for (spec, status) in pod.spec.containers.iter().zip(&status.containers) {
                let usage = self.usage.get(&pod.record.uid).and_then(|it| it.get(&spec.name));
                containers.push(([labels[0], labels[1], ("container", &spec.name)], status, usage));
            }
        }
        text.family("skerry_agent_container_restarts_total", "Restarts since the agent started.");
        containers.iter().for_each(|(labels, status, _)| text.sample(labels, status.restarts));

        // These two have the kubelet's names, which dashboards know.
        let running = || containers.iter().filter_map(|(labels, _, it)| Some((labels, (*it)?)));
        text.family("container_cpu_usage_seconds_total", "Processor time that it has used.");
        running().for_each(|(labels, usage)| text.sample(labels, usage.cpu_time.as_secs_f64()));
        text.family("container_memory_working_set_bytes", "What counts against its memory limit.");
        running().for_each(|(labels, usage)| text.sample(labels, usage.memory_bytes));
    }
}
