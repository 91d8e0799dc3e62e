from .image_folder import ImageFolder as ImageFolder
