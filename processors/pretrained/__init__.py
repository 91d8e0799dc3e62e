from .pretrained import Pretrained as Pretrained
