# A directory of one device, such as a USB disk's, as a PersistentVolume. Put in your node's name and
# path, and run its agent with --allow-path /mnt/usb.
#   skerry logs archiver
apiVersion: v1
kind: PersistentVolume
metadata:
  name: usb-disk
spec:
  storageClassName: usb
  accessModes: [ReadWriteOnce]
  capacity: { storage: 100Gi }
  local: { path: /mnt/usb }
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - { key: kubernetes.io/hostname, operator: In, values: [north-pier] }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: archive
spec:
  storageClassName: usb
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 50Gi }
---
apiVersion: v1
kind: Pod
metadata:
  name: archiver
spec:
  containers:
    - name: main
      image: ../../workloads/prebuilt/toolbox.wasm
      args: [write, /archive/greeting, hello, then, ls, /archive, then, sleep]
      volumeMounts:
        - { name: archive, mountPath: /archive }
  volumes:
    - name: archive
      persistentVolumeClaim: { claimName: archive }
