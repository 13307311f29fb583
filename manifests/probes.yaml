# A server that is slow to start, with each kind of probe.
#   skerry describe pod probes
apiVersion: v1
kind: Pod
metadata:
  name: probes
spec:
  containers:
    - name: server
      image: ../workloads/prebuilt/toolbox.wasm
      args: [sleep, "1", then, serve, "80"]
      ports:
        - name: http
          containerPort: 80
      startupProbe:
        tcpSocket: { port: http }
        periodSeconds: 1
        failureThreshold: 30
      readinessProbe:
        httpGet: { path: /echo+ready, port: http }
        periodSeconds: 2
      # An exec probe is a fresh instance of the image, with other arguments.
      livenessProbe:
        exec:
          command: [toolbox, get, "http://localhost/echo+alive"]
        timeoutSeconds: 5
