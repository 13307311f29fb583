# What `skerry dev --demo` deploys. A node's port 30080 reaches the pods on that node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  replicas: 3
  selector:
    matchLabels:
      app: hello
  template:
    metadata:
      labels:
        app: hello
    spec:
      containers:
        - name: hello
          # A path is relative to this file. `skerry apply` uploads what it names.
          image: ../workloads/prebuilt/hello.wasm
          ports:
            - name: http
              containerPort: 80
          env:
            - name: GREETING
              value: Hello from Skerry
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            requests:
              memory: 2Mi
            limits:
              memory: 16Mi
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  type: NodePort
  # Without this, each node's port leads to the pods of all three in turn.
  externalTrafficPolicy: Local
  selector:
    app: hello
  ports:
    - port: 80
      targetPort: http
      nodePort: 30080
