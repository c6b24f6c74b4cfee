"""Privileged effects, and the policy file that governs them."""
