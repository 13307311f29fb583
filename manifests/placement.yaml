# Replicas that spread evenly over the nodes, and a cache that runs beside one of them.
#   skerry get pods -o wide
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spread
spec:
  replicas: 2
  selector:
    matchLabels:
      app: spread
  template:
    metadata:
      labels:
        app: spread
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          # A node that is offline or cordoned does not hold the others back.
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels:
              app: spread
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spread-cache
spec:
  replicas: 1
  selector:
    matchLabels:
      app: spread-cache
  template:
    metadata:
      labels:
        app: spread-cache
    spec:
      tolerations:
        - key: dedicated
          value: cache
          effect: NoSchedule
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              preference:
                matchExpressions:
                  - {key: kubernetes.io/arch, operator: In, values: [arm64, amd64]}
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app: spread
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
