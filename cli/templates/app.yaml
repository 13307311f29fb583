apiVersion: apps/v1
kind: Deployment
metadata:
  name: "greeter"
spec:
  replicas: 1
  selector:
    matchLabels:
      app: "greeter"
  template:
    metadata:
      labels:
        app: "greeter"
    spec:
      containers:
        - name: main
          # `skerry apply` uploads this file.
          image: ./app.wasm
          ports:
            - containerPort: 8080
          readinessProbe:
            tcpSocket:
              port: 8080
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata:
  name: "greeter"
spec:
  selector:
    app: "greeter"
  ports:
    - port: 80
      targetPort: 8080
