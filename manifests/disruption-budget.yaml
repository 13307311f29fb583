# A drain takes one of these pods at a time, and waits for its replacement to be ready.
#   skerry get poddisruptionbudget kiosk
#   skerry drain NODE --ignore-daemonsets
#   skerry uncordon NODE
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kiosk
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: kiosk
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kiosk
spec:
  replicas: 2
  selector:
    matchLabels:
      app: kiosk
  template:
    metadata:
      labels:
        app: kiosk
    spec:
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
