# One pod on every device, new ones included. An update goes a tenth of the fleet at a time.
#   curl http://NODE:18081/
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: beacon
spec:
  selector:
    matchLabels:
      app: beacon
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app: beacon
    spec:
      containers:
        - name: hello
          image: ../workloads/prebuilt/hello.wasm
          ports:
            - containerPort: 80
              hostPort: 18081
          env:
            - name: GREETING
              value: Hello from a daemon
