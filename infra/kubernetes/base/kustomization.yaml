apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flawgate
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - scaling.yaml
labels:
  - pairs:
      app.kubernetes.io/name: flawgate
    includeSelectors: true
# Its name carries a hash, so a change here rolls the pods.
configMapGenerator:
  - name: flawgate
    literals:
      - FLAWGATE_REGISTRY=s3://plant/line-1/registry
      - AWS_ENDPOINT_URL=http://minio.example:9000
      # Its password is PGPASSWORD, in the secret.
      - FLAWGATE_LOG_URL=postgresql://flawgate@flawgate-postgres/flawgate
