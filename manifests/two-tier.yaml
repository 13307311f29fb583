# A front end that finds its back end by Service name. It is ready only while it gets through.
#   skerry rollout status deploy/frontend
apiVersion: apps/v1
kind: Deployment
metadata:
  name: backend
spec:
  replicas: 3
  selector:
    matchLabels: { app: backend }
  template:
    metadata:
      labels: { app: backend }
    spec:
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
          env:
            - name: GREETING
              value: Hello from the back end
---
apiVersion: v1
kind: Service
metadata:
  name: backend
spec:
  selector: { app: backend }
  ports:
    - port: 80
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: frontend
spec:
  selector:
    matchLabels: { app: frontend }
  template:
    metadata:
      labels: { app: frontend }
    spec:
      containers:
        - name: proxy
          image: ../workloads/prebuilt/toolbox.wasm
          args: [serve, "80"]
          readinessProbe:
            httpGet: { path: "/get+http://backend/", port: 80 }
            periodSeconds: 2
            timeoutSeconds: 2
