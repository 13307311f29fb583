# A change to the template or to the ConfigMap goes to one device, then to half, then to the rest.
#   skerry patch configmap sign -p '{"data":{"GREETING":"Good evening"}}'
#   skerry rollout status daemonset/sign
apiVersion: v1
kind: ConfigMap
metadata:
  name: sign
data:
  GREETING: Good morning
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sign
  annotations:
    skerry.dev/waves: 1, 50%
    # Short enough to watch. A real fleet wants minutes or hours.
    skerry.dev/wave-soak: 10s
    skerry.dev/roll-config: "true"
spec:
  selector:
    matchLabels:
      app: sign
  template:
    metadata:
      labels:
        app: sign
    spec:
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
          ports:
            - containerPort: 80
              hostPort: 18083
          envFrom:
            - configMapRef:
                name: sign
