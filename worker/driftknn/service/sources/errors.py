"""What makes a source wait. It reads nothing meanwhile, so nothing is lost."""


class SourceBlocked(Exception):
    """The source cannot go on for now. Report the message, which names the cause, and try again."""


class RegistryUnavailable(SourceBlocked):
    """The schema registry did not answer, or refused the login. The record is not to blame."""
