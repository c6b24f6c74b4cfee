"""Measuring attention: replaying real logs, running scripted scenes, training the gate."""
