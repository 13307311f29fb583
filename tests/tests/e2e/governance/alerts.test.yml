# For `promtool test rules`.
rule_files: [../../../../manifests/monitoring/alerts.yml]

tests:
  - name: a site goes dark and comes back, its metered node last, with one alert in all
    interval: 1m
    input_series:
      - {series: 'skerry_node_ready{node="a",site="north"}', values: 1x4 0x39 1x20}
      - {series: 'skerry_node_ready{node="b",site="north"}', values: 1x4 0x41 1x18}
      - {series: 'skerry_node_ready{node="metered",site="north"}', values: 1x11 0x37 1x15}
      - {series: 'skerry_site_ready_nodes{site="north"}', values: 3x4 1x6 0x32 1x1 2x2 3x15}
      - {series: 'skerry_node_assignment_lag_seconds{node="a",site="north"}', values: 0x4 0+60x41 0x18}
      - {series: 'skerry_node_under_voltage{node="b",site="north"}', values: 0x3 1x42 0x18}
      - {series: 'skerry_node_ready{node="c",site="south"}', values: 1x65}
      - {series: 'skerry_site_ready_nodes{site="south"}', values: 1x65}
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[65m])
        eval_time: 65m
        exp_samples:
          - labels: '{alertname="SkerrySiteOffline",alertstate="firing",severity="critical",site="north"}'
            value: 1
    alert_rule_test:
      - {alertname: SkerrySiteOffline, eval_time: 46m, exp_alerts: []}

  - name: each other trouble raises its own alert, and a healthy node none
    interval: 1m
    input_series:
      - {series: 'up{job="skerry"}', values: 0x40}
      - {series: 'skerry_site_ready_nodes{site="north"}', values: 2x40}
      - {series: 'skerry_node_ready{node="off",site="north"}', values: 0x40}
      - {series: 'skerry_node_ready{node="lone"}', values: 0x40}
      - {series: 'skerry_node_ready{node="ill",site="north"}', values: 1x40}
      - {series: 'skerry_node_assignment_lag_seconds{node="ill",site="north"}', values: 0+60x40}
      - {series: 'skerry_node_container_restarts{node="ill",site="north"}', values: 0+1x40}
      - {series: 'skerry_node_disk_free_bytes{node="ill",site="north"}', values: 10x40}
      - {series: 'skerry_node_disk_size_bytes{node="ill",site="north"}', values: 100x40}
      - {series: 'skerry_node_temperature_celsius{node="ill",site="north"}', values: 80x40}
      - {series: 'skerry_node_under_voltage{node="ill",site="north"}', values: 1x40}
      - {series: 'skerry_node_ready{node="well",site="north"}', values: 1x40}
      - {series: 'skerry_node_assignment_lag_seconds{node="well",site="north"}', values: 0x40}
      - {series: 'skerry_node_container_restarts{node="well",site="north"}', values: 50x19 40x20}
      - {series: 'skerry_node_disk_free_bytes{node="well",site="north"}', values: 11x40}
      - {series: 'skerry_node_disk_size_bytes{node="well",site="north"}', values: 100x40}
      - {series: 'skerry_node_temperature_celsius{node="well",site="north"}', values: 79x40}
      - {series: 'skerry_node_under_voltage{node="well",site="north"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: '{alertname="SkerryControllerDown"}'}
          - {value: 1, labels: '{alertname="SkerryNodeOffline",node="off"}'}
          - {value: 1, labels: '{alertname="SkerryNodeOffline",node="lone"}'}
          - {value: 1, labels: '{alertname="SkerryNodeBehind",node="ill"}'}
          - {value: 1, labels: '{alertname="SkerryContainersRestarting",node="ill"}'}
          - {value: 1, labels: '{alertname="SkerryDiskFull",node="ill"}'}
          - {value: 1, labels: '{alertname="SkerryNodeHot",node="ill"}'}
          - {value: 1, labels: '{alertname="SkerryUnderVoltage",node="ill"}'}
