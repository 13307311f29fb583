# One replica, and a standby on another node that takes over without the controller. With `skerry dev`:
#   skerry get pods -o wide
#   skerry dev cut dev-1 --power      (the node of the pod that is Running)
#   curl http://127.0.0.2:30090/      (any other node answers again within 15 s)
#   skerry dev restore dev-1
apiVersion: apps/v1
kind: Deployment
metadata:
  name: till
  annotations:
    skerry.dev/standbys: "1"
spec:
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
          image: ../../workloads/prebuilt/hello.wasm
          ports:
            - containerPort: 80
          env:
            - name: GREETING
              value: Hello from the till
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
---
apiVersion: v1
kind: Service
metadata:
  name: till
spec:
  type: NodePort
  selector:
    app: till
  ports:
    - port: 80
      nodePort: 30090
