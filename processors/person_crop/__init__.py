from .person_crop import PersonCrop as PersonCrop
