# A class whose volumes outlast their claims, a claim of that class, and a pod that uses it.
# A claim that names no class gets `standard`, whose volumes are erased with their claims.
#   skerry get pvc,pv
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: retained
provisioner: local.skerry.dev
reclaimPolicy: Retain
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: readings
spec:
  storageClassName: retained
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 10Mi }
---
apiVersion: v1
kind: Pod
metadata:
  name: recorder
spec:
  containers:
    - name: main
      image: ../workloads/prebuilt/toolbox.wasm
      args: [append, /data/readings, "21.5", then, cat, /data/readings, then, sleep]
      volumeMounts:
        - { name: data, mountPath: /data }
  volumes:
    - name: data
      persistentVolumeClaim: { claimName: readings }
