# A setting that is omitted takes its default. `flawgate settings` prints them all.

# Each candidate is trained, and the best on validation is compared with the champion.
candidates:
  flawnet:
    architecture: flawnet
    preset: default  # or quick, or thorough
    pretrained: true  # downloads 15 MB once; or a directory with the weights; or false
    epochs: auto
    image_size: auto
    batch_size: 16
    seed: 0

# Changing the next two sections retrains nothing.
# thresholds:
#   target_escape_rate: 0.05  # the review band is widened to meet this
#   max_escape_rate: 0.02  # or a bound that holds with 95% confidence
#   max_false_reject_rate: 0.05
#   max_review_rate: 0.1

# rules:
#   mm_per_px: 0.05
#   classes:
#     pit: {min_size_mm: 0.5, max_count: 2}
#   ignore_regions:
#     - [0, 0, 200, 40]  # left, top, right and bottom, in pixels

store:
  url: registry
