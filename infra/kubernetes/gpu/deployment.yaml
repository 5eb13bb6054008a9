apiVersion: apps/v1
kind: Deployment
metadata:
  name: flawgate
spec:
  # An extra pod would wait for a spare GPU, so a pod is stopped first, while the others serve.
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: service
          env:
            - {name: FLAWGATE_DEVICE, value: cuda}
          resources:
            requests: {cpu: "2", memory: 6Gi}
            limits: {cpu: "4", memory: 6Gi, nvidia.com/gpu: 1}
