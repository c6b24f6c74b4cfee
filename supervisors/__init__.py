"""Supervisors: they start actors in order, restart those that crash, and stop them in reverse."""

from nunchi_actors.supervisors.supervisor import Budget, Child, GaveUp, Node, Supervisor

__all__ = ["Budget", "Child", "GaveUp", "Node", "Supervisor"]
