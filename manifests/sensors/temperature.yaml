# Every device publishes its board's temperature. docs/sensors.md walks through it. Build the program with
# `cargo xtask guests`, and run the agents with --allow-path /sys/class/thermal/thermal_zone0.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: temperature
spec:
  selector:
    matchLabels: { app: temperature }
  template:
    metadata:
      labels: { app: temperature }
      annotations:
        skerry.dev/publish: readings/$(node.name)/#
    spec:
      containers:
        - name: main
          image: ../../target/guests/temperature.wasm
          env:
            - { name: TOPIC, value: readings/$(node.name)/temperature }
            - { name: INTERVAL_MS, value: "10000" }
          volumeMounts:
            - { name: thermal, mountPath: /thermal, readOnly: true }
      volumes:
        - name: thermal
          hostPath: { path: /sys/class/thermal/thermal_zone0, type: Directory }
