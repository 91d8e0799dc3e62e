configs:
- config_name: default
  description: Shards with SHA-256 digest 1ae0b69ef0d936127f287667affd8b465e7408f18dd30dd5fbd77e0aa8175a62
  data_files:
  - split: train
    path: part-*.parquet
dataset_info:
  features:
  - name: key
    dtype: string
  - name: image
    dtype:
      image:
        mode: RGB
  - name: label
    dtype:
      class_label:
        names:
          '0': cat
          '1': dog
  - name: noun_id
    dtype: string
  - name: text
    dtype: string
  splits:
  - name: train
    num_bytes: 220
    num_examples: 2
  download_size: 5452
  dataset_size: 220
