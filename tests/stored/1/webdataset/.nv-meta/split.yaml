split_parts:
  train:
  - data/train/train-00000.tar
  - data/train/train-00001.tar
  val: []
  test:
  - data/test/test-00000.tar
exclude: []
