# A setting that is omitted takes its default. `flawgate settings` prints them all.

# Each candidate is trained, and the best on validation is compared with the champion.
# The generated images are easy. For real ones, set epochs to auto.
candidates:
  yolov8n:
    architecture: yolov8n
    epochs: 20
    image_size: auto
    batch_size: 16
    seed: 0
  fp-yolov8:
    architecture: fp-yolov8
    epochs: 20
    image_size: auto
    batch_size: 16
    seed: 0

store:
  url: registry
