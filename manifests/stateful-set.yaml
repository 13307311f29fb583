# Two pods with stable names, each with a volume of its own. Each start adds a line to its diary.
#   skerry delete pod diary-0
#   skerry logs diary-0
# Other pods reach them as diary-0.diary and diary-1.diary. The claims outlast the set:
#   skerry delete pvc -l app=diary
apiVersion: v1
kind: Service
metadata:
  name: diary
spec:
  clusterIP: None
  selector: { app: diary }
  ports:
    - port: 80
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: diary
spec:
  serviceName: diary
  replicas: 2
  selector:
    matchLabels: { app: diary }
  template:
    metadata:
      labels: { app: diary }
    spec:
      containers:
        - name: main
          image: ../workloads/prebuilt/toolbox.wasm
          args: [append, /data/diary, started, then, cat, /data/diary, then, serve, "80"]
          readinessProbe:
            tcpSocket: { port: 80 }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Mi }
