"""Runs configured by Hydra and trained by Lightning: one model, a comparison, or a distillation."""
