# A service that displaces background work when a device is full. To see that, fill the fleet:
#   skerry scale deployment reports --replicas 500
#   skerry scale deployment checkout --replicas 3
#   skerry get events
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: service
value: 1000
description: Customers wait for these pods.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: background
value: -10
preemptionPolicy: Never
description: Runs on what is left over.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  replicas: 1
  selector:
    matchLabels:
      app: checkout
  template:
    metadata:
      labels:
        app: checkout
    spec:
      priorityClassName: service
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
          resources:
            requests:
              cpu: 10m
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reports
spec:
  replicas: 1
  selector:
    matchLabels:
      app: reports
  template:
    metadata:
      labels:
        app: reports
    spec:
      priorityClassName: background
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
          resources:
            requests:
              cpu: 10m
