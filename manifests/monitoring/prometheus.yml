# For a Prometheus beside the controller; elsewhere, change the three addresses. The files `token`
# and `ca.crt` lie beside this one, and docs/monitoring.md says how to make them.
global:
  scrape_interval: 1m

rule_files: [alerts.yml]

scrape_configs:
  # The whole fleet, from what the controller already knows. It costs the devices nothing.
  - job_name: skerry
    scheme: https
    authorization: {credentials_file: token}
    tls_config: {ca_file: ca.crt}
    static_configs:
      - targets: ["127.0.0.1:6443"]

  # Ready pods with the label `prometheus.io/scrape: "true"`, at their port named `metrics`. Each
  # scrape crosses the device's uplink.
  - job_name: pods
    scheme: https
    authorization: {credentials_file: token}
    tls_config: {ca_file: ca.crt}
    body_size_limit: 1MB
    kubernetes_sd_configs:
      - role: pod
        api_server: https://127.0.0.1:6443
        authorization: {credentials_file: token}
        tls_config: {ca_file: ca.crt}
        selectors:
          - {role: pod, label: prometheus.io/scrape=true}
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_ready]
        regex: metrics;true
        action: keep
      # The annotation prometheus.io/path names another path than /metrics.
      - source_labels: [__meta_kubernetes_pod_annotation_prometheus_io_path]
        regex: (/.*)
        target_label: __metrics_path__
      # A pod's address is virtual and its device may be behind NAT, so the controller is asked.
      - source_labels:
          - __meta_kubernetes_namespace
          - __meta_kubernetes_pod_name
          - __meta_kubernetes_pod_container_port_number
          - __metrics_path__
        regex: ([^;]+);([^;]+);([0-9]+);(.*)
        replacement: /api/v1/namespaces/$1/pods/$2:$3/proxy$4
        target_label: __metrics_path__
      - {target_label: __address__, replacement: "127.0.0.1:6443"}
      - source_labels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
        separator: /
        target_label: instance
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
