apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: flawgate
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: flawgate
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 60
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: flawgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: flawgate
