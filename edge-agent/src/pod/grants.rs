//! Holds a container to the topics and devices that its manifest grants.

use std::sync::Arc;

use bytes::Bytes;
use skerry_devices::Claim;
use skerry_protocol::edge::{
    Code, Fault, MAX_MESSAGE_BYTES, RESOURCE_PREFIX, check_device_name, check_filter, check_topic,
    covers,
};
use skerry_protocol::status::Cause;
use skerry_sandbox::{Edge, Subscription};

use super::Context;
use crate::events::Severity;
use crate::ledger::Pod;

/// Different errors with one code that a run of a container may raise events for. More would crowd out other pods'.
const MAX_REPORTED: usize = 8;

pub(super) struct Grants {
    context: Arc<Context>,
    pod: Arc<Pod>,
    container: String,
    reported: std::sync::Mutex<Vec<Fault>>,
    span: tracing::Span,
}

/// A guest's text, short and harmless enough for an event.
fn shown(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(80)])
}

fn check(
    topic: &str,
    rule: fn(&str) -> Result<(), &'static str>,
    (grants, verb): (&[String], &str),
) -> Result<(), Fault> {
    rule(topic)
        .map_err(|why| Code::Invalid.with(format!("cannot {verb} to {}: {why}", shown(topic))))?;
    let denial = || {
        format!(
            "the pod may not {verb} to {}; its annotation skerry.dev/{verb} must cover that",
            shown(topic)
        )
    };
    grants
        .iter()
        .any(|grant| covers(grant, topic))
        .then_some(())
        .ok_or_else(|| Code::Denied.with(denial()))
}

impl Grants {
    pub(super) fn new(context: Arc<Context>, pod: Arc<Pod>, container: &str) -> Self {
        Self {
            context,
            pod,
            container: container.to_owned(),
            reported: Default::default(),
            span: tracing::Span::current(),
        }
    }
}

#[async_trait::async_trait]
impl Edge for Grants {
    async fn publish(&self, topic: &str, data: Bytes, is_durable: bool) -> Result<(), Fault> {
        let (record, edge) = (&self.pod.record, &self.pod.spec.edge);
        check(topic, check_topic, (&edge.publish, "publish"))?;
        let outbox =
            edge.outbox.as_ref().ok_or_else(|| Code::Denied.with("the pod has no outbox"))?;
        if data.len() > MAX_MESSAGE_BYTES {
            return Err(
                Code::TooLarge.with(format!("a message has at most {MAX_MESSAGE_BYTES} bytes"))
            );
        }
        self.context
            .post
            .publish((&record.namespace, outbox, record.uid), (topic, data), is_durable)
            .await
    }

    fn subscribe(&self, filter: &str) -> Result<Subscription, Fault> {
        check(filter, check_filter, (&self.pod.spec.edge.subscribe, "subscribe"))?;
        self.context.post.subscribe((&self.pod.record.namespace, self.pod.record.uid), filter)
    }

    async fn claim(&self, device: &str) -> Result<Claim, Fault> {
        check_device_name(device)
            .map_err(|why| Code::Invalid.with(format!("cannot open {}: {why}", shown(device))))?;
        if !self
            .pod
            .spec
            .edge
            .devices
            .iter()
            .any(|(container, name)| *container == self.container && name == device)
        {
            let why = format!(
                "container {} may not open {device}; its resources.limits must have {RESOURCE_PREFIX}{device}: 1",
                self.container
            );
            return Err(Code::Denied.with(why));
        }
        self.context.devices.claim(device).await
    }

    fn report(&self, fault: &Fault) {
        let mut reported = skerry_io::lock(&self.reported);
        if !reported.contains(fault) {
            if reported.iter().filter(|it| it.code == fault.code).count() == MAX_REPORTED {
                return;
            }
            reported.push(fault.clone());
        }
        let reason = match fault.code {
            Code::Denied => "NotGranted",
            Code::Invalid => "InvalidCall",
            Code::TooLarge => "TooLarge",
            Code::Full => "Full",
            Code::Busy => "DeviceBusy",
            Code::Gone | Code::NoAcknowledge => "DeviceUnavailable",
            Code::Io => "IoError",
        };
        self.span.in_scope(|| {
            self.context.event(&self.pod, Severity::Warning, Cause::new(reason, &fault.message))
        });
    }
}
