# A name for whatever listens on port 8081 of each node's own loopback, such as a container, and a pod
# that calls it. See docs/containers.md.
apiVersion: v1
kind: Service
metadata:
  name: legacy
spec:
  ports:
    - port: 80
---
apiVersion: v1
kind: Endpoints
metadata:
  name: legacy
subsets:
  - addresses:
      - ip: 127.0.0.1
    ports:
      - port: 8081
---
apiVersion: batch/v1
kind: Job
metadata:
  name: caller
spec:
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: main
          image: ../../workloads/prebuilt/toolbox.wasm
          args: [get, "http://legacy/"]
