from .tile_layers import *
