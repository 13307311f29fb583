# One pod, reached through a port of its node. `skerry get pod host-port -o wide` names the node.
#   curl http://NODE:18080/
apiVersion: v1
kind: Pod
metadata:
  name: host-port
spec:
  containers:
    - name: hello
      image: ../workloads/prebuilt/hello.wasm
      ports:
        - containerPort: 80
          hostPort: 18080
      env:
        - name: GREETING
          value: Hello through a host port
