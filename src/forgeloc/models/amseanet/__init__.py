"""AMSEANet: An Edge-Guided Adaptive Multi-Scale Network for Image Splicing Detection."""

from forgeloc.models.amseanet.network import AMSEANet

__all__ = ["AMSEANet"]
