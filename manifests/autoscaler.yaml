# One to five pods, by their use of the processor. To make it grow:
#   skerry get hpa -w
#   while curl -s http://NODE:30081/spin+1; do :; done
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  # No `replicas`, so that applying this again leaves the number to the autoscaler.
  selector:
    matchLabels:
      app: worker
  template:
    metadata:
      labels:
        app: worker
    spec:
      containers:
        - name: worker
          image: ../workloads/prebuilt/toolbox.wasm
          args: [serve, "80"]
          resources:
            requests:
              cpu: 100m
---
apiVersion: v1
kind: Service
metadata:
  name: worker
spec:
  type: NodePort
  selector:
    app: worker
  ports:
    - port: 80
      nodePort: 30081
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: worker
  maxReplicas: 5
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
