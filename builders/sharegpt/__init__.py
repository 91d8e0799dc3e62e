from .sharegpt import ShareGpt as ShareGpt
