"""Kernels that find their way through a body without the GIL, which a decoder never lets go."""
