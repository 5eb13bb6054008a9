service: flawgate.serving.service:InspectionService
name: flawgate
description: Finds surface defects. POST an image to /predict.
include:
  - "*"
docker:
  # Without a base image, BentoML requires the running Python to be on its own list of versions.
  base_image: python:3.14-slim
