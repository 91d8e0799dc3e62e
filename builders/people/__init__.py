from .people import People as People
