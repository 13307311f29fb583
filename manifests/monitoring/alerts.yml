# One cause raises one alert: a site that is offline hides its nodes, and a node that is offline
# hides its last figures.
groups:
  - name: skerry
    rules:
      - alert: SkerryControllerDown
        expr: up{job="skerry"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller cannot be scraped. Devices keep running what they have.

      - alert: SkerrySiteOffline
        expr: skerry_site_ready_nodes == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No node of the site {{ $labels.site }} is in touch.

      # A metered node is missed 7 minutes after its neighbours, which must not alert meanwhile.
      - alert: SkerryNodeOffline
        expr: skerry_node_ready == 0 unless ignoring (node) skerry_site_ready_nodes == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }} is offline.

      - alert: SkerryNodeBehind
        expr: skerry_node_assignment_lag_seconds > 900 and skerry_node_ready == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }} is online and does not reach its assignment.

      # The count falls when a pod goes, which `increase` would take for a new start.
      - alert: SkerryContainersRestarting
        expr: delta(skerry_node_container_restarts[30m]) > 4 and skerry_node_ready == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Containers keep restarting on the node {{ $labels.node }}.

      # A device reports at once when it reaches these three lines, and not in between.
      - alert: SkerryDiskFull
        expr: skerry_node_disk_free_bytes / skerry_node_disk_size_bytes <= 0.1 and skerry_node_ready == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The disk of the node {{ $labels.node }} is at least 90% full.

      - alert: SkerryNodeHot
        expr: skerry_node_temperature_celsius >= 80 and skerry_node_ready == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }} has reached 80 °C.

      - alert: SkerryUnderVoltage
        expr: skerry_node_under_voltage == 1 and skerry_node_ready == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The supply of the node {{ $labels.node }} dips, which can damage its card.
