from .qwen_vl import QwenVl as QwenVl
