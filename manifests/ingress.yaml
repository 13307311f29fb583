# Two Services behind one host name. An agent started with `--ingress-address 0.0.0.0` serves them:
#   curl -H 'Host: shop.example' http://DEVICE/
#   curl -H 'Host: shop.example' http://DEVICE/api/orders
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
spec:
  rules:
    - host: shop.example
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: shop-front, port: { number: 80 } }
          - path: /api
            pathType: Prefix
            backend:
              service: { name: shop-api, port: { name: http } }
---
apiVersion: v1
kind: Service
metadata:
  name: shop-front
spec:
  selector: { app: shop-front }
  ports:
    - { name: http, port: 80 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-front
spec:
  selector:
    matchLabels: { app: shop-front }
  template:
    metadata:
      labels: { app: shop-front }
    spec:
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
          env:
            - { name: GREETING, value: Hello from the shop's front page }
---
apiVersion: v1
kind: Service
metadata:
  name: shop-api
spec:
  selector: { app: shop-api }
  ports:
    - { name: http, port: 80 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-api
spec:
  selector:
    matchLabels: { app: shop-api }
  template:
    metadata:
      labels: { app: shop-api }
    spec:
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
          env:
            - { name: GREETING, value: Hello from the shop's API }
