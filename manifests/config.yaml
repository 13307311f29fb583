# Settings from a ConfigMap and a Secret, as variables and as files.
#   skerry logs config
apiVersion: v1
kind: ConfigMap
metadata:
  name: station
data:
  STATION: north-pier
  station.conf: |
    interval = 60
---
apiVersion: v1
kind: Secret
metadata:
  name: station
stringData:
  upload-key: not-a-real-key
---
apiVersion: v1
kind: Pod
metadata:
  name: config
spec:
  containers:
    - name: show
      image: ../workloads/prebuilt/toolbox.wasm
      args: [echo, "station $(STATION)", then, cat, /etc/station/station.conf, then, ls, /run/keys, then, sleep]
      env:
        - name: STATION
          valueFrom:
            configMapKeyRef: { name: station, key: STATION }
        - name: UPLOAD_KEY
          valueFrom:
            secretKeyRef: { name: station, key: upload-key }
      volumeMounts:
        - { name: settings, mountPath: /etc/station }
        - { name: keys, mountPath: /run/keys }
  volumes:
    - name: settings
      configMap: { name: station }
    - name: keys
      secret: { secretName: station }
