split_parts:
  train:
  - pretrain-0.tar
  val: []
  test: []
exclude: []
