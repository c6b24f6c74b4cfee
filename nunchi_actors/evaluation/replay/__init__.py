"""Tries attention on a chat log.

`moments` seats an agent and walks the log, `judging` puts each moment to attention, and `report`
presents the verdicts.
"""
