"""Talking to models: prompts, answers, providers, and the attention back ends."""
