"""Rewrites toward the canonical form, which every back end wants."""
