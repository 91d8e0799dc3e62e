from .hf_dataset import HfDataset as HfDataset
