# An init container writes a file, a sidecar serves it, and the main container fetches it over
# the localhost that they share.
#   skerry logs sidecar --all-containers --prefix
apiVersion: v1
kind: Pod
metadata:
  name: sidecar
spec:
  initContainers:
    - name: prepare
      image: ../workloads/prebuilt/toolbox.wasm
      args: [write, /data/report, prepared by the init container]
      volumeMounts:
        - { name: data, mountPath: /data }
    - name: files
      # This is what makes an init container a sidecar.
      restartPolicy: Always
      image: ../workloads/prebuilt/toolbox.wasm
      args: [serve, "8080"]
      startupProbe:
        tcpSocket: { port: 8080 }
        periodSeconds: 1
        failureThreshold: 30
      volumeMounts:
        - { name: data, mountPath: /data, readOnly: true }
  containers:
    - name: main
      image: ../workloads/prebuilt/toolbox.wasm
      args: [get, "http://localhost:8080/cat+/data/report", then, sleep]
  volumes:
    - name: data
      emptyDir: { sizeLimit: 1Mi }
