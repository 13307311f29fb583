//! What Skerry does with each field, by the Kubernetes type that has it. A field that is not
//! here is refused. `docs/compatibility.md` prints this table.
//!
//! A field is refused where ignoring it would change what runs or weaken isolation, and warned
//! about where ignoring it does no harm.

use super::{RESOURCE_LIST, Rule, Verdict};

const fn honoured(fields: &'static str) -> Rule {
    Rule { fields, verdict: Verdict::Honoured, only: &[], unless: &[], why: "" }
}

const fn kept(fields: &'static str) -> Rule {
    Rule { verdict: Verdict::Kept, ..honoured(fields) }
}

const fn warned(fields: &'static str, why: &'static str) -> Rule {
    Rule { verdict: Verdict::Warned, why, ..honoured(fields) }
}

const fn refused(fields: &'static str, why: &'static str) -> Rule {
    Rule { verdict: Verdict::Refused, why, ..honoured(fields) }
}

impl Rule {
    const fn only(self, only: &'static [&'static str]) -> Self {
        Self { only, ..self }
    }

    const fn unless(self, unless: &'static [&'static str]) -> Self {
        Self { unless, ..self }
    }
}

const NO_USERS: &str = "a Wasm container has no user or group";
const NO_MODES: &str =
    "a Wasm container sees no permission bits, and can read every file it mounts";
const NO_PRIVILEGES: &str = "a Wasm container cannot be given privileges on the host";
const CONFINED: &str = "a Wasm container is already confined to what its manifest grants";
const NO_ACCOUNTS: &str = "a pod is given no service account's token";
const NO_REPORT: &str = "a container's last words are in its log";
const DNS: &str = "pods resolve names through the cluster's DNS only";
const OWN_ADDRESSES: &str = "a LoadBalancer opens its ports on the nodes' own addresses";
const DIRECTORIES: &str = "a volume is a directory on a device";
const RESOURCE_METRICS: &str =
    "an autoscaler follows the CPU and memory of whole pods, with `type: Resource`";
const IPV4: &str = "Services have one IPv4 address";

#[rustfmt::skip]
pub(super) static RULES: &[(&str, &[Rule])] = &[
    ("Namespace Node Pod ReplicaSet Deployment Service Ingress User CustomResourceDefinition ValidatingAdmissionPolicy \
      DaemonSet StatefulSet Job CronJob HorizontalPodAutoscaler PersistentVolume PersistentVolumeClaim \
      PodDisruptionBudget ResourceQuota", &[
        honoured("apiVersion kind metadata spec"),
        kept("status"),
    ]),
    ("NetworkPolicy Lease LimitRange ValidatingAdmissionPolicyBinding", &[honoured("apiVersion kind metadata spec")]),
    ("ConfigMap", &[honoured("apiVersion kind metadata data binaryData immutable")]),
    ("Secret", &[
        honoured("apiVersion kind metadata data stringData type immutable"),
    ]),
    ("Event", &[
        honoured("apiVersion kind metadata"),
        kept("involvedObject related reason message type action source reportingComponent reportingInstance count \
              series eventTime firstTimestamp lastTimestamp"),
    ]),
    ("Image", &[honoured("apiVersion kind metadata spec")]),
    ("ImageSpec", &[honoured("digest size")]),
    ("ObjectMeta", &[
        honoured("name generateName namespace labels annotations ownerReferences finalizers"),
        kept("uid resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds managedFields"),
    ]),
    ("OwnerReference", &[honoured("apiVersion kind name uid controller blockOwnerDeletion")]),
    ("NamespaceSpec", &[refused("finalizers", "use `metadata.finalizers`").unless(&[r#"["kubernetes"]"#])]),
    ("NodeSpec", &[
        honoured("unschedulable taints"),
        kept("podCIDR podCIDRs"),
        warned("providerID", "there are no cloud providers"),
    ]),
    ("Taint", &[honoured("key value effect"), kept("timeAdded")]),
    ("Toleration", &[honoured("key operator value effect tolerationSeconds")]),

    ("DeploymentSpec", &[honoured("replicas selector template strategy paused minReadySeconds revisionHistoryLimit \
                                   progressDeadlineSeconds")]),
    ("DeploymentStrategy", &[honoured("type rollingUpdate")]),
    ("RollingUpdateDeployment", &[honoured("maxSurge maxUnavailable")]),
    ("ReplicaSetSpec", &[honoured("replicas selector template minReadySeconds")]),
    ("DaemonSetSpec", &[honoured("selector template updateStrategy minReadySeconds revisionHistoryLimit")]),
    ("DaemonSetUpdateStrategy StatefulSetUpdateStrategy", &[honoured("type rollingUpdate")]),
    ("RollingUpdateDaemonSet", &[honoured("maxSurge maxUnavailable")]),
    ("StatefulSetSpec", &[honoured("replicas selector template serviceName podManagementPolicy updateStrategy ordinals \
                                    minReadySeconds revisionHistoryLimit volumeClaimTemplates \
                                    persistentVolumeClaimRetentionPolicy")]),
    ("RollingUpdateStatefulSetStrategy", &[
        honoured("partition"),
        refused("maxUnavailable", "a StatefulSet updates one pod at a time").unless(&["1"]),
    ]),
    ("StatefulSetOrdinals", &[honoured("start")]),
    ("StatefulSetPersistentVolumeClaimRetentionPolicy", &[honoured("whenDeleted whenScaled")]),
    ("ControllerRevision", &[honoured("apiVersion kind metadata revision data")]),
    ("JobSpec", &[
        honoured("template completions parallelism completionMode backoffLimit activeDeadlineSeconds \
                  ttlSecondsAfterFinished suspend selector manualSelector podReplacementPolicy"),
        refused("podFailurePolicy backoffLimitPerIndex maxFailedIndexes", "every failure counts towards `backoffLimit`"),
        refused("successPolicy", "a Job succeeds when it has its `completions`"),
        refused("managedBy", "the controller runs every Job").unless(&["kubernetes.io/job-controller"]),
    ]),
    ("CronJobSpec", &[honoured("schedule timeZone jobTemplate concurrencyPolicy startingDeadlineSeconds suspend \
                                successfulJobsHistoryLimit failedJobsHistoryLimit")]),
    ("JobTemplateSpec", &[honoured("metadata spec")]),
    ("HorizontalPodAutoscalerSpec", &[honoured("scaleTargetRef minReplicas maxReplicas metrics behavior")]),
    ("CrossVersionObjectReference", &[honoured("apiVersion kind name")]),
    ("MetricSpec", &[
        honoured("resource"),
        refused("type containerResource pods object external", RESOURCE_METRICS).unless(&["Resource"]),
    ]),
    ("ResourceMetricSource", &[honoured("name target")]),
    ("MetricTarget", &[honoured("type averageUtilization averageValue")]),
    ("HorizontalPodAutoscalerBehavior", &[honoured("scaleUp scaleDown")]),
    ("HPAScalingRules", &[honoured("stabilizationWindowSeconds selectPolicy policies tolerance")]),
    ("HPAScalingPolicy", &[honoured("type value periodSeconds")]),
    ("PodDisruptionBudgetSpec", &[honoured("selector minAvailable maxUnavailable unhealthyPodEvictionPolicy")]),
    ("PriorityClass", &[honoured("apiVersion kind metadata value globalDefault preemptionPolicy"), kept("description")]),
    ("ResourceQuotaSpec", &[honoured("hard scopes scopeSelector")]),
    ("ScopeSelector", &[honoured("matchExpressions")]),
    ("ScopedResourceSelectorRequirement", &[honoured("scopeName operator values")]),
    ("LimitRangeSpec", &[honoured("limits")]),
    ("LimitRangeItem", &[honoured("type min max default defaultRequest maxLimitRequestRatio")]),
    ("LabelSelector", &[honoured("matchLabels matchExpressions")]),
    ("LabelSelectorRequirement", &[honoured("key operator values")]),
    ("PodTemplateSpec", &[honoured("metadata spec")]),

    ("PodSpec", &[
        honoured("containers initContainers volumes restartPolicy terminationGracePeriodSeconds imagePullSecrets \
                  nodeSelector nodeName affinity tolerations topologySpreadConstraints priority priorityClassName \
                  preemptionPolicy securityContext hostname subdomain"),
        refused("activeDeadlineSeconds", "give a Job the deadline, in its own `spec`"),
        warned("serviceAccountName serviceAccount", NO_ACCOUNTS).unless(&["default"]),
        warned("automountServiceAccountToken", NO_ACCOUNTS).unless(&["false"]),
        kept("enableServiceLinks"),
        warned("hostUsers", NO_USERS).unless(&["true"]),
        warned("os", "a Wasm container runs on any node"),
        warned("runtimeClassName", "every container runs in wasmtime"),
        refused("schedulerName", "there is one scheduler").unless(&["default-scheduler"]),
        refused("hostNetwork", "let connections in with `hostPort` or a NodePort Service, and out with `skerry.dev/egress`"),
        refused("hostPID hostIPC shareProcessNamespace", "a Wasm container sees no processes").unless(&["false"]),
        refused("dnsPolicy", DNS).unless(&["ClusterFirst", "ClusterFirstWithHostNet"]),
        refused("dnsConfig hostAliases", DNS).unless(&["{}"]),
        refused("hostnameOverride setHostnameAsFQDN", "name a pod with `hostname` and `subdomain`").unless(&["false"]),
        refused("resources", "set `resources` on each container").unless(&["{}"]),
    ]),
    ("Affinity", &[honoured("nodeAffinity podAffinity podAntiAffinity")]),
    ("NodeAffinity PodAffinity PodAntiAffinity", &[
        honoured("requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution"),
    ]),
    ("NodeSelector", &[honoured("nodeSelectorTerms")]),
    ("NodeSelectorTerm", &[honoured("matchExpressions matchFields")]),
    ("NodeSelectorRequirement", &[honoured("key operator values")]),
    ("PreferredSchedulingTerm", &[honoured("weight preference")]),
    ("WeightedPodAffinityTerm", &[honoured("weight podAffinityTerm")]),
    ("PodAffinityTerm", &[honoured("topologyKey labelSelector matchLabelKeys mismatchLabelKeys namespaces namespaceSelector")]),
    ("TopologySpreadConstraint", &[honoured("topologyKey maxSkew whenUnsatisfiable labelSelector matchLabelKeys minDomains \
                                             nodeAffinityPolicy nodeTaintsPolicy")]),
    ("PodSecurityContext SecurityContext", &[
        refused("runAsUser runAsGroup", NO_PRIVILEGES).only(&["0"]),
        warned("runAsUser runAsGroup runAsNonRoot", NO_USERS).unless(&["false"]),
        warned("seccompProfile appArmorProfile seLinuxOptions", CONFINED),
    ]),
    ("PodSecurityContext", &[warned("fsGroup fsGroupChangePolicy supplementalGroups supplementalGroupsPolicy", NO_USERS)]),
    ("SecurityContext", &[
        honoured("capabilities"),
        warned("allowPrivilegeEscalation", CONFINED).unless(&["true"]),
        warned("readOnlyRootFilesystem", "a Wasm container has no files but its volumes").unless(&["false"]),
        refused("privileged procMount", NO_PRIVILEGES).unless(&["false", "Default"]),
    ]),
    ("Capabilities", &[
        warned("drop", CONFINED),
        warned("add", "a pod may bind any port of its own address").only(&[r#"["NET_BIND_SERVICE"]"#]),
        refused("add", NO_PRIVILEGES),
    ]),
    ("LocalObjectReference", &[honoured("name")]),

    ("Container", &[
        honoured("name image imagePullPolicy command args env envFrom ports resources volumeMounts restartPolicy \
                  startupProbe readinessProbe livenessProbe lifecycle securityContext"),
        warned("stdin stdinOnce tty", "nothing attaches to a container"),
        warned("terminationMessagePath", NO_REPORT).unless(&["/dev/termination-log"]),
        warned("terminationMessagePolicy", NO_REPORT).unless(&["File"]),
        warned("resizePolicy", "a pod's resources are fixed when it is created"),
        refused("workingDir", "a container starts in `/`; give it absolute paths").unless(&["/"]),
    ]),
    ("ContainerPort", &[
        honoured("name containerPort hostPort protocol"),
        refused("hostIP", "host ports open on the agent's `--host-address`").unless(&["0.0.0.0"]),
    ]),
    ("ResourceRequirements", &[honoured("limits requests")]),
    (RESOURCE_LIST, &[
        honoured("cpu memory devices.skerry.dev/NAME"),
        warned("ephemeral-storage", "a container writes only to its volumes; bound an `emptyDir` with `sizeLimit`"),
    ]),
    ("EnvVar", &[honoured("name value valueFrom")]),
    ("EnvVarSource", &[honoured("configMapKeyRef secretKeyRef fieldRef resourceFieldRef")]),
    ("ConfigMapKeySelector SecretKeySelector", &[honoured("name key optional")]),
    ("ObjectFieldSelector", &[honoured("apiVersion fieldPath")]),
    ("ResourceFieldSelector", &[honoured("containerName resource divisor")]),
    ("EnvFromSource", &[honoured("configMapRef secretRef prefix")]),
    ("ConfigMapEnvSource SecretEnvSource", &[honoured("name optional")]),
    ("Probe", &[
        honoured("httpGet tcpSocket exec initialDelaySeconds periodSeconds timeoutSeconds successThreshold \
                  failureThreshold terminationGracePeriodSeconds"),
        refused("grpc", "probe the port with `tcpSocket`"),
    ]),
    ("Lifecycle", &[honoured("postStart preStop"), refused("stopSignal", "WASI has no signals; use `preStop`")]),
    ("LifecycleHandler", &[honoured("exec httpGet sleep")]),
    ("ExecAction", &[honoured("command")]),
    ("SleepAction", &[honoured("seconds")]),
    ("HTTPGetAction TCPSocketAction", &[honoured("port"), refused("host", "probes and hooks go to the pod's own address")]),
    ("HTTPGetAction", &[
        honoured("path httpHeaders"),
        refused("scheme", "probes and hooks speak plain `HTTP`; probe a TLS port with `tcpSocket`").unless(&["HTTP"]),
    ]),
    ("HTTPHeader", &[honoured("name value")]),

    ("VolumeMount", &[
        honoured("name mountPath subPath readOnly"),
        refused("subPathExpr", "use `subPath`"),
        refused("mountPropagation recursiveReadOnly", "volumes are not kernel mounts").unless(&["None", "Disabled"]),
    ]),
    ("Volume", &[
        honoured("name emptyDir configMap secret downwardAPI projected hostPath persistentVolumeClaim"),
        refused("ephemeral", "use an `emptyDir`, or a claim of its own"),
    ]),
    ("PersistentVolumeClaimVolumeSource", &[honoured("claimName readOnly")]),
    ("EmptyDirVolumeSource", &[honoured("sizeLimit"), honoured("medium").only(&["Memory"])]),
    ("HostPathVolumeSource", &[honoured("path type")]),
    ("ConfigMapVolumeSource", &[honoured("name items optional"), warned("defaultMode", NO_MODES).unless(&["420"])]),
    ("SecretVolumeSource", &[honoured("secretName items optional"), warned("defaultMode", NO_MODES).unless(&["420"])]),
    ("DownwardAPIVolumeSource", &[honoured("items"), warned("defaultMode", NO_MODES).unless(&["420"])]),
    ("ProjectedVolumeSource", &[honoured("sources"), warned("defaultMode", NO_MODES).unless(&["420"])]),
    ("VolumeProjection", &[honoured("configMap secret downwardAPI"), refused("serviceAccountToken", NO_ACCOUNTS)]),
    ("ConfigMapProjection SecretProjection", &[honoured("name items optional")]),
    ("DownwardAPIProjection", &[honoured("items")]),
    ("KeyToPath", &[honoured("key path"), warned("mode", NO_MODES).unless(&["420"])]),
    ("DownwardAPIVolumeFile", &[honoured("path fieldRef resourceFieldRef"), warned("mode", NO_MODES).unless(&["420"])]),

    ("PersistentVolumeClaimSpec", &[
        honoured("accessModes resources selector storageClassName volumeName"),
        refused("dataSource dataSourceRef", "a new volume starts empty"),
    ]),
    ("VolumeResourceRequirements", &[honoured("requests"), warned("limits", "a volume holds what its claim requests")]),
    ("PersistentVolumeSpec", &[
        honoured("accessModes capacity claimRef nodeAffinity persistentVolumeReclaimPolicy storageClassName hostPath \
                  local csi"),
    ]),
    ("PersistentVolumeClaimSpec PersistentVolumeSpec", &[refused("volumeMode", DIRECTORIES).unless(&["Filesystem"])]),
    ("PersistentVolumeSpec StorageClass", &[warned("mountOptions", "volumes are not kernel mounts")]),
    ("ObjectReference", &[honoured("namespace name uid"), kept("apiVersion kind resourceVersion fieldPath")]),
    ("VolumeNodeAffinity", &[honoured("required")]),
    ("LocalVolumeSource", &[honoured("path"), warned("fsType", DIRECTORIES)]),
    ("CSIPersistentVolumeSource", &[
        honoured("volumeHandle"),
        refused("driver", "there are no CSI drivers; use `hostPath` or `local`").unless(&["local.skerry.dev"]),
        warned("fsType volumeAttributes", DIRECTORIES),
    ]),
    ("StorageClass", &[
        honoured("apiVersion kind metadata provisioner reclaimPolicy volumeBindingMode allowVolumeExpansion \
                  allowedTopologies"),
        warned("parameters", DIRECTORIES),
    ]),
    ("TopologySelectorTerm", &[honoured("matchLabelExpressions")]),
    ("TopologySelectorLabelRequirement", &[honoured("key values")]),

    ("ServiceSpec", &[
        honoured("type selector ports clusterIP clusterIPs externalName sessionAffinity sessionAffinityConfig \
                  internalTrafficPolicy externalTrafficPolicy publishNotReadyAddresses"),
        refused("allocateLoadBalancerNodePorts", "a LoadBalancer always has node ports").unless(&["true"]),
        refused("loadBalancerSourceRanges", "limit who may connect with a NetworkPolicy's `ipBlock`"),
        refused("loadBalancerClass loadBalancerIP externalIPs healthCheckNodePort", OWN_ADDRESSES),
        refused("ipFamilies", IPV4).unless(&[r#"["IPv4"]"#]),
        refused("ipFamilyPolicy", IPV4).unless(&["SingleStack", "PreferDualStack"]),
        warned("trafficDistribution", "a Service takes no routing preferences"),
    ]),
    ("ServicePort", &[
        honoured("name port targetPort nodePort protocol"),
        warned("appProtocol", "connections are passed on whatever they carry"),
    ]),
    ("SessionAffinityConfig", &[honoured("clientIP")]),
    ("ClientIPConfig", &[honoured("timeoutSeconds")]),
    ("Endpoints", &[honoured("apiVersion kind metadata subsets")]),
    ("EndpointSubset", &[honoured("addresses notReadyAddresses ports")]),
    ("EndpointAddress", &[honoured("ip hostname nodeName"), kept("targetRef")]),
    ("EndpointPort", &[honoured("name port protocol"), kept("appProtocol")]),
    ("EndpointSlice", &[
        honoured("apiVersion kind metadata endpoints ports"),
        refused("addressType", "endpoints have IPv4 addresses").unless(&["IPv4"]),
    ]),
    ("Endpoint", &[honoured("addresses conditions hostname nodeName"), kept("targetRef zone hints deprecatedTopology")]),
    ("EndpointConditions", &[honoured("ready"), kept("serving terminating")]),

    ("IngressSpec", &[honoured("ingressClassName defaultBackend rules tls")]),
    ("IngressRule", &[honoured("host http")]),
    ("HTTPIngressRuleValue", &[honoured("paths")]),
    ("HTTPIngressPath", &[honoured("path pathType backend")]),
    ("IngressBackend", &[honoured("service"), refused("resource", "a backend is a Service")]),
    ("IngressServiceBackend", &[honoured("name port")]),
    ("ServiceBackendPort", &[honoured("name number")]),
    ("IngressTLS", &[honoured("hosts secretName")]),
    ("NetworkPolicySpec", &[honoured("podSelector policyTypes ingress egress")]),
    ("NetworkPolicyIngressRule", &[honoured("from ports")]),
    ("NetworkPolicyEgressRule", &[honoured("to ports")]),
    ("NetworkPolicyPeer", &[honoured("podSelector namespaceSelector ipBlock")]),
    ("NetworkPolicyPort", &[honoured("port endPort protocol")]),
    ("IPBlock", &[honoured("cidr except")]),

    ("CustomResourceDefinitionSpec", &[
        honoured("group names scope versions conversion"),
        refused("preserveUnknownFields", "set `x-kubernetes-preserve-unknown-fields` in the schema"),
    ]),
    ("CustomResourceDefinitionNames", &[
        honoured("kind plural singular shortNames categories listKind"),
    ]),
    ("CustomResourceConversion", &[
        refused("strategy webhook", "there are no webhooks, so versions differ only in `apiVersion`").unless(&["None"]),
    ]),
    ("CustomResourceDefinitionVersion", &[
        honoured("name served storage schema subresources additionalPrinterColumns selectableFields deprecated \
                  deprecationWarning"),
    ]),
    ("CustomResourceValidation", &[honoured("openAPIV3Schema")]),
    ("CustomResourceSubresources", &[honoured("status scale")]),
    ("CustomResourceSubresourceScale", &[honoured("specReplicasPath statusReplicasPath labelSelectorPath")]),
    ("CustomResourceColumnDefinition", &[honoured("name type jsonPath priority"), kept("description format")]),
    ("SelectableField", &[honoured("jsonPath")]),

    ("LeaseSpec", &[
        kept("holderIdentity leaseDurationSeconds acquireTime renewTime leaseTransitions"),
        refused("strategy preferredHolder", "candidates elect a leader among themselves"),
    ]),
    ("ServiceAccount", &[
        honoured("apiVersion kind metadata"),
        kept("secrets"),
        warned("automountServiceAccountToken", NO_ACCOUNTS).unless(&["false"]),
        warned("imagePullSecrets", "name them in the pod's own `imagePullSecrets`"),
    ]),
    ("UserSpec", &[honoured("groups sessionKey tlsKey")]),
    ("Role ClusterRole", &[honoured("apiVersion kind metadata rules")]),
    ("ClusterRole", &[honoured("aggregationRule")]),
    ("AggregationRule", &[honoured("clusterRoleSelectors")]),
    ("PolicyRule", &[honoured("verbs apiGroups resources resourceNames nonResourceURLs")]),
    ("RoleBinding ClusterRoleBinding", &[honoured("apiVersion kind metadata roleRef subjects")]),
    ("RoleRef", &[honoured("apiGroup kind name")]),
    ("Subject", &[honoured("apiGroup kind name namespace")]),
    ("ValidatingAdmissionPolicySpec", &[
        honoured("matchConstraints matchConditions variables validations failurePolicy paramKind"),
        refused("auditAnnotations", "the audit log has no annotations"),
    ]),
    ("ValidatingAdmissionPolicyBindingSpec", &[honoured("policyName matchResources validationActions paramRef")]),
    ("ParamKind", &[honoured("apiVersion kind")]),
    ("ParamRef", &[honoured("name namespace selector parameterNotFoundAction")]),
    ("MatchResources", &[honoured("namespaceSelector objectSelector resourceRules excludeResourceRules matchPolicy")]),
    ("NamedRuleWithOperations", &[honoured("apiGroups apiVersions operations resources resourceNames scope")]),
    ("MatchCondition Variable", &[honoured("name expression")]),
    ("Validation", &[honoured("expression message messageExpression reason")]),
];
