# One replica in every site, new ones included, with settings for the fleet that a site or a device
# can override. The later envFrom entry wins.
#   curl http://NODE:18082/
apiVersion: v1
kind: ConfigMap
metadata:
  name: till
data:
  GREETING: Hello from a shop
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: till
  annotations:
    skerry.dev/per-site: "true"
spec:
  replicas: 1
  selector:
    matchLabels:
      app: till
  template:
    metadata:
      labels:
        app: till
    spec:
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
          ports:
            - containerPort: 80
              hostPort: 18082
          env:
            - name: DEVICE
              value: $(node.name)
          envFrom:
            - configMapRef:
                name: till
            - configMapRef:
                name: till-$(node.labels.topology.kubernetes.io/zone)
                optional: true
            - configMapRef:
                name: till-$(node.name)
                optional: true
