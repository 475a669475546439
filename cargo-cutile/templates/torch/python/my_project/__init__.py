from .my_project import *
