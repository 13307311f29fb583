//! The annotations that Skerry gives a meaning.

/// On a pod: what it may reach outside the cluster.
pub const EGRESS: &str = "skerry.dev/egress";
/// On a pod: how long it may run without hearing from the controller.
pub const STOP_AFTER_DISCONNECT: &str = "skerry.dev/stop-after-disconnect";
/// On a Service, with the value `site`: a client reaches only the pods at its own site.
pub const SCOPE: &str = "skerry.dev/scope";
/// On a Deployment, with the value `true`: it runs its replicas in each site.
pub const PER_SITE: &str = "skerry.dev/per-site";
/// On a pod: the [topics](crate::edge) to which it may publish.
pub const PUBLISH: &str = "skerry.dev/publish";
/// On a pod: those to which it may subscribe.
pub const SUBSCRIBE: &str = "skerry.dev/subscribe";
/// On a pod: how much of its messages may wait, and what happens past that.
pub const OUTBOX: &str = "skerry.dev/outbox";
/// On a Deployment: how many standbys each of its pods has.
pub const STANDBYS: &str = "skerry.dev/standbys";
/// On a Deployment or DaemonSet: the [waves](crate::waves) in which a new version goes out.
pub const WAVES: &str = "skerry.dev/waves";
/// Beside it: for how long a wave must be ready before the next.
pub const WAVE_SOAK: &str = "skerry.dev/wave-soak";
/// Beside it: how many of the devices that have a version may fail before it is undone.
pub const WAVE_MAX_FAILURES: &str = "skerry.dev/wave-max-failures";
/// Beside it: the word that lets the wave which waits for approval go ahead.
pub const APPROVED: &str = "skerry.dev/approved";
/// On a workload, with the value `true`: a change to a ConfigMap or Secret is a new version.
pub const ROLL_CONFIG: &str = "skerry.dev/roll-config";
/// On a pod: how long it has to become ready before its device goes back to the version before.
pub const ROLLBACK_AFTER: &str = "skerry.dev/rollback-after";
/// On a Node: the [hours](crate::window) in which it may be updated.
pub const MAINTENANCE_WINDOW: &str = "skerry.dev/maintenance-window";
/// On a Node, with the value `false`: none of its traffic is relayed.
pub const RELAY: &str = "skerry.dev/relay";
/// Set by the controller: the pod is a standby for the pod of this name.
pub const STANDBY_FOR: &str = "skerry.dev/standby-for";
/// Set by the controller: the addresses of a standby's owner and of the earlier standbys.
pub const STANDBY_BEHIND: &str = "skerry.dev/standby-behind";
/// Set by the controller: how far a workload's waves have come.
pub const ROLLOUT: &str = "skerry.dev/rollout";
/// Set by the controller: a selector for the nodes of the wave that a pod or its set is for.
pub const WAVE_NODES: &str = "skerry.dev/wave-nodes";
/// Set by the controller: the ConfigMap or Secret of which this is a version.
pub const COPY_OF: &str = "skerry.dev/copy-of";
/// Set by the controller: the pod of an earlier version beside which this one is to start.
pub const FOLLOWS: &str = "skerry.dev/follows";
/// Set by the controller: the pod was deleted for an update, which its device may put off.
pub const SUPERSEDED: &str = "skerry.dev/superseded";
/// Set by the controller: the pod is tied to the zone in its label [`crate::SITE`].
pub const IN_SITE: &str = "skerry.dev/in-site";
/// On a Node: the board that joins as it.
pub const SERIAL_NUMBER: &str = "skerry.dev/serial-number";
/// Set by the controller: what the pod's [variables](crate::variables) are on its node.
pub const NODE_VALUES: &str = "skerry.dev/node-values";
/// Set by the controller: the pod's images are made ready, and it does not start yet.
pub const GATED: &str = "skerry.dev/gated";
/// Set by the controller: the digests that a template's image names resolved to.
pub const IMAGE_DIGESTS: &str = "skerry.dev/image-digests";
/// Set by the controller: the pod that this one takes over from.
pub const REPLACES: &str = "skerry.dev/replaces";
/// Set by the controller: the pod was made in place of one that cannot be reached, and goes if that returns.
pub const STAND_IN: &str = "skerry.dev/stand-in";
/// On a Node: how the previous run of its agent ended.
pub const LAST_STOP: &str = "skerry.dev/last-stop";
/// On a Node: the digest of the device's certificate, by which its peers know it.
pub const CERTIFICATE: &str = "skerry.dev/certificate";
/// On a Deployment and its ReplicaSets.
pub const REVISION: &str = "deployment.kubernetes.io/revision";
pub const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
/// The manifest as it was last applied, shared with kubectl.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// What a manifest says of a Deployment as a whole. Its ReplicaSets repeat them, since
/// `kubectl rollout undo` gives it the annotations of one.
pub const OF_A_DEPLOYMENT: [&str; 6] =
    [PER_SITE, STANDBYS, WAVES, WAVE_SOAK, WAVE_MAX_FAILURES, ROLL_CONFIG];
/// These decide what runs on a device, so what a client writes in them is passed over.
pub const OWNED: [&str; 12] = [
    IMAGE_DIGESTS,
    NODE_VALUES,
    REPLACES,
    GATED,
    STAND_IN,
    STANDBY_FOR,
    STANDBY_BEHIND,
    ROLLOUT,
    WAVE_NODES,
    COPY_OF,
    FOLLOWS,
    SUPERSEDED,
];
