"""Image Forgery Localization via Guided Noise and Multi-Scale Feature Aggregation."""

from forgeloc.models.guided_noise.network import GuidedNoiseNet

__all__ = ["GuidedNoiseNet"]
