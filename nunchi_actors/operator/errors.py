"""What can go wrong at either end of a private socket."""

from nunchi_actors.errors import NunchiError


class ControlError(NunchiError):
    """The running process could not be asked, or refused the request."""


class NotRunning(ControlError):
    """No process is listening in the state directory."""
