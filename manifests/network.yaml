# A store with two replicas, which only its gateway may reach.
#   skerry port-forward deploy/gateway 8080:80
#   curl localhost:8080/get+http://store/       the replicas answer in turn
#   curl localhost:8080/resolve+store-pods      their addresses
apiVersion: apps/v1
kind: Deployment
metadata:
  name: store
spec:
  replicas: 2
  selector:
    matchLabels: { app: store }
  template:
    metadata:
      labels: { app: store }
    spec:
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
          ports:
            - { name: http, containerPort: 80 }
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
---
apiVersion: v1
kind: Service
metadata:
  name: store
  annotations:
    # Its traffic never spends the uplink.
    skerry.dev/scope: site
spec:
  selector: { app: store }
  ports:
    - { port: 80, targetPort: http }
---
apiVersion: v1
kind: Service
metadata:
  name: store-pods
spec:
  clusterIP: None
  selector: { app: store }
  ports:
    - port: 80
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: store
spec:
  podSelector:
    matchLabels: { app: store }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: gateway }
      ports:
        - port: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  selector:
    matchLabels: { app: gateway }
  template:
    metadata:
      labels: { app: gateway }
    spec:
      containers:
        - name: proxy
          image: ../workloads/prebuilt/toolbox.wasm
          args: [serve, "80"]
          readinessProbe:
            httpGet: { path: "/get+http://store/", port: 80 }
            periodSeconds: 2
            timeoutSeconds: 5
