"""Triton kernels for the operations that PyTorch is slow at on a GPU, with their gradients.

PyTorch gives each normalised vector a thread block and each sequence a tile of 128 by 128. TabFM
has millions of vectors of 16 numbers, and of sequences as short as a table's row.
"""

from tabfm_sql.models.tabfm.gpu.attention import MAX_KEYS, MAX_WIDTH, ShortAttention
from tabfm_sql.models.tabfm.gpu.norm import FusedNorm
from tabfm_sql.models.tabfm.gpu.swiglu import SwiGLU

__all__ = ["MAX_KEYS", "MAX_WIDTH", "FusedNorm", "ShortAttention", "SwiGLU"]
