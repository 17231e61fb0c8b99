"""reelstore for PyTorch: a `Loader` of tensors, and a `Dataset` for a `DataLoader`."""

from reelstore.torch._dataset import Dataset
from reelstore.torch._loader import Loader

__all__ = ["Dataset", "Loader"]
