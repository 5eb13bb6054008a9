apiVersion: apps/v1
kind: Deployment
metadata:
  name: flawgate
spec:
  template:
    spec:
      containers:
        - name: service
          env:
            - {name: FLAWGATE_DEVICE, value: cpu}
          # The service sizes its workers and threads by the CPU limit.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
