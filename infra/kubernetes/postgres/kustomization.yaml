# The inspection log's database. To use an existing server, remove this from the overlay, and set FLAWGATE_LOG_URL.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flawgate
resources:
  - postgres.yaml
labels:
  - pairs:
      app.kubernetes.io/name: flawgate-postgres
    includeSelectors: true
