# Polls a Modbus RTU meter, on whichever node has one. Build the program with `cargo xtask guests`, and run
# that agent with --device meter=serial:/dev/ttyUSB0.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: modbus
spec:
  selector:
    matchLabels: { app: modbus }
  template:
    metadata:
      labels: { app: modbus }
      annotations:
        skerry.dev/publish: readings/$(node.name)/#
        skerry.dev/outbox: 32Mi, drop-oldest
    spec:
      containers:
        - name: main
          image: ../../target/guests/modbus.wasm
          env:
            - { name: TOPIC, value: readings/$(node.name)/meter }
            - { name: BAUD, value: "19200" }
            - { name: UNIT, value: "7" }
            - { name: REGISTER, value: "100" }
            - { name: COUNT, value: "2" }
            - { name: INTERVAL_MS, value: "10000" }
          resources:
            limits:
              devices.skerry.dev/meter: 1
