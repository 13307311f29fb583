//! Puts a pod's state into Kubernetes' words. Pure.

use skerry_protocol::Digest;
use skerry_protocol::pod::{Image, PodSpec, Role};
use skerry_protocol::status::{Cause, ContainerState, Phase, PodStatus, STAGED};

use super::Order;
use super::lifecycle::Lifecycle;
use crate::events::Severity;
use crate::images::ImageState;
use crate::planner::{Goal, Hold};

const NO_LEASE: &str = "the pod runs only on a lease from the controller, and has none now";

/// `obstacle` is why the pod's volumes or network could not be set up. `ran` gives the image of a
/// container's latest instance.
pub(super) fn pod_status(
    order: &Order,
    spec: &PodSpec,
    lifecycle: &Lifecycle,
    obstacle: Option<&Cause>,
    ran: impl Fn(usize) -> Option<Digest>,
) -> PodStatus {
    let mut containers = lifecycle.containers(|index| {
        let container = &spec.containers[index];
        let waits_its_turn =
            !lifecycle.is_initialized() && (index > 0 || container.role == Role::Main);
        let reason = if waits_its_turn { "PodInitializing" } else { "ContainerCreating" };
        waiting(order, &container.image, obstacle, reason)
    });
    for (index, (status, latest)) in containers.iter_mut().zip(&order.latest.containers).enumerate()
    {
        status.earlier_image = ran(index).filter(|image| *image != latest.image.digest);
    }
    let standstill = match order.goal {
        Goal::Wait(Hold::Lease) => Some(Cause::new("WaitingForLease", NO_LEASE)),
        Goal::Wait(_) => order.remark.clone(),
        _ => None,
    };
    if let Some(cause) = standstill.filter(|_| lifecycle.verdict().is_none()) {
        for (_, status) in
            containers.iter_mut().enumerate().filter(|(at, _)| !lifecycle.is_done(*at))
        {
            match &status.state {
                ContainerState::Running { .. } => continue,
                ContainerState::Terminated(end) => status.last = Some(end.clone()),
                ContainerState::Waiting(_) => {}
            }
            status.state = ContainerState::Waiting(cause.clone());
        }
    }
    let (phase, cause) = match lifecycle.verdict() {
        Some(verdict) => (verdict.phase, verdict.cause.clone()),
        None if order.remark.is_some() => {
            let waits = matches!(order.goal, Goal::Wait(_)) && lifecycle.is_idle();
            let phase =
                if order.goal == Goal::Replaced { Phase::Running } else { lifecycle.phase() };
            (if waits { Phase::Pending } else { phase }, order.remark.clone())
        }
        None if order.goal == Goal::Replaced => (
            Phase::Running,
            Some(Cause::new("Replaced", "its successor on this node has taken over")),
        ),
        None if order.goal == Goal::Wait(Hold::Gate) && lifecycle.is_idle() => {
            let message =
                "its images are ready, and it starts when the pod that it replaces has stopped";
            (Phase::Pending, Some(Cause::new(STAGED, message)))
        }
        None if spec.containers.is_empty() => {
            let message = "the node's agent cannot read this pod's spec; upgrade the agent";
            (Phase::Pending, Some(Cause::new("UnreadableSpec", message)))
        }
        None => (lifecycle.phase(), None),
    };
    PodStatus {
        uid: order.pod.record.uid,
        phase,
        initialized: lifecycle.is_initialized(),
        ready: lifecycle.is_ready(),
        cause,
        containers,
    }
}

fn waiting(order: &Order, image: &Image, obstacle: Option<&Cause>, reason: &str) -> Cause {
    let name = &image.name;
    let message = match (order.image(image.digest), order.goal) {
        (Some(ImageState::Failed { cause, .. }), _) => return cause.clone(),
        (Some(ImageState::Pulling(progress)), _) => format!("pulling image {name:?}: {progress}"),
        (Some(ImageState::Compiling), _) => format!("compiling image {name:?}"),
        (_, Goal::Wait(Hold::Predecessor)) => "waiting for the pod that it replaces to stop".into(),
        (_, Goal::Wait(Hold::Address(ip))) => format!("waiting for another pod to give up {ip}"),
        (_, Goal::Wait(Hold::Device)) => "waiting for another pod to give up a device".into(),
        (_, Goal::Wait(Hold::HostPort(port))) => {
            format!("waiting for another pod to give up host port {port}")
        }
        _ => obstacle.map(|cause| cause.message.clone()).unwrap_or_default(),
    };
    Cause::new(reason, message)
}

/// The event that tells of a change in an image's state, if one does.
pub(super) fn image_event(
    image: &Image,
    before: Option<&ImageState>,
    now: &ImageState,
) -> Option<(Severity, Cause)> {
    let name = &image.name;
    let was_unknown = matches!(before, None | Some(ImageState::Loading));
    let (severity, reason, message) = match now {
        _ if before == Some(now) => return None,
        ImageState::Pulling(_) | ImageState::Compiling if was_unknown => {
            (Severity::Normal, "Pulling", format!("Pulling image {name:?}"))
        }
        ImageState::Ready(_) if was_unknown => {
            (Severity::Normal, "Pulled", format!("Image {name:?} is already present on the node"))
        }
        ImageState::Ready(_) => {
            (Severity::Normal, "Pulled", format!("Successfully pulled image {name:?}"))
        }
        ImageState::Failed { cause, .. } => (Severity::Warning, "Failed", cause.message.clone()),
        ImageState::Loading | ImageState::Pulling(_) | ImageState::Compiling => return None,
    };
    Some((severity, Cause::new(reason, message)))
}
