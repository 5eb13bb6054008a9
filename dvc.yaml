stages:
  # Checks params.yaml, and writes what each stage depends on: its own settings with the defaults
  # filled in, and flawgate's version. A stage reruns only when its file changes.
  settings:
    cmd: flawgate settings --for-stages
    always_changed: true
    params:
      - params.yaml:
    outs:
      - build/settings

  # Images are named by their content, so data/versions stands for them. It is far quicker to check.
  baseline:
    cmd: flawgate baseline
    deps:
      - data/versions
      - build/settings/baseline.json
    outs:
      - build/baseline.json

  validate:
    cmd: flawgate validate
    deps:
      - data
      - build/baseline.json
      - build/settings/validate.json
    outs:
      - build/validation.json

  split:
    cmd: flawgate split
    deps:
      - data/versions
      - build/validation.json
      - build/settings/split.json
    outs:
      - build/split.json

  # From here on, split.json stands for the data: it holds a digest of the labelled images.
  train:
    foreach: ${candidates}
    do:
      cmd: flawgate train "${key}"
      deps:
        - build/split.json
        - build/baseline.json
        - build/settings/train-${key}.json
      outs:
        - build/trained/${key}
      plots:
        - build/plots/training/${key}.csv:
            x: epoch
            y: val_map50
            title: Validation mAP50 during training

  export:
    foreach: ${candidates}
    do:
      cmd: flawgate export "${key}"
      deps:
        - build/trained/${key}
        - build/settings/export.json
      outs:
        - build/exported/${key}

  evaluate:
    foreach: ${candidates}
    do:
      cmd: flawgate evaluate "${key}"
      deps:
        - build/split.json
        - build/exported/${key}
        - build/settings/evaluate.json
      outs:
        - build/evaluated/${key}
      metrics:
        - build/metrics/validation/${key}.json

  illustrate:
    foreach: ${candidates}
    do:
      cmd: flawgate illustrate "${key}"
      deps:
        - build/split.json
        - build/evaluated/${key}
        - build/settings/illustrate.json
      outs:
        - build/heat-maps/${key}.json

  # The last two stages read the registry, which DVC can't see, so they always run.
  gate:
    cmd: flawgate gate
    always_changed: true
    deps:
      - build/evaluated
      - build/heat-maps
    outs:
      - build/gate
    metrics:
      - build/metrics/test.json

  publish:
    cmd: flawgate publish
    always_changed: true
    deps:
      - build/gate
