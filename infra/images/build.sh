#!/usr/bin/env bash
# Builds the pipeline image and the CPU serving image with buildah, and smoke-tests them: a model is
# trained and a compiled Kubeflow step is run in the first, and the second serves that model.
# Arguments go to `buildah build`, as in: infra/images/build.sh --layers --build-arg BASE=my/python:3.14
set -euo pipefail
cd "$(dirname "$0")/../.."

version=$(sed -n 's/^__version__ = "\(.*\)"$/\1/p' src/flawgate/__init__.py)
for name in serving pipeline; do
  buildah build --file "infra/images/$name.Dockerfile" --tag "localhost/flawgate-$name:$version" "$@" .
done

pipeline=$(buildah from --pull=never "localhost/flawgate-pipeline:$version")
serving=$(buildah from --pull=never "localhost/flawgate-serving:$version")
trap 'buildah rm "$pipeline" "$serving" >/dev/null' EXIT

buildah run "$pipeline" -- python - < infra/images/try_pipeline.py
buildah run "$pipeline" -- tar --create --directory trial registry part.bmp |
  buildah run "$serving" -- tar --extract --directory /tmp
read -ra entrypoint <<< "$(buildah inspect --format '{{range .OCIv1.Config.Entrypoint}}{{.}} {{end}}' "$serving")"
buildah run "$serving" -- python - "${entrypoint[@]}" < infra/images/try_serving.py

echo "Built and tested localhost/flawgate-pipeline:$version and localhost/flawgate-serving:$version."
