from .PROJECT import *
