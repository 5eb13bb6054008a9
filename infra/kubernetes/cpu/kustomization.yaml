apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - ../postgres
images:
  - name: localhost/flawgate-serving
    newName: localhost/flawgate-serving
patches:
  - path: deployment.yaml
