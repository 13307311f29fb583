# A namespace for one team, with a bound on what it may take and defaults for its containers.
#   skerry describe quota,limits -n team-red
#   skerry scale deploy greeter -n team-red --replicas 9    # it stops at 4, and an event says why
apiVersion: v1
kind: Namespace
metadata:
  name: team-red
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: share
  namespace: team-red
spec:
  hard:
    requests.cpu: 500m
    limits.memory: 64Mi
    requests.storage: 1Gi
    services.nodeports: "0"
---
# The quota refuses a container that does not say what it takes, so this says it for them.
apiVersion: v1
kind: LimitRange
metadata:
  name: sizes
  namespace: team-red
spec:
  limits:
    - type: Container
      defaultRequest: { cpu: 10m, memory: 4Mi }
      default: { memory: 16Mi }
      max: { memory: 32Mi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: greeter
  namespace: team-red
spec:
  replicas: 2
  selector:
    matchLabels: { app: greeter }
  template:
    metadata:
      labels: { app: greeter }
    spec:
      containers:
        - name: server
          image: ../workloads/prebuilt/toolbox.wasm
          args: [serve, "80"]
