"""Calibrators and conformal sets, which see only the pooled prediction."""
