"""Trying attention on a log.

`seats` says whose place an agent takes, `moments` walks the log from there, and `judging` puts each
moment to attention. `summary` and `timeline` present the verdicts.
"""
