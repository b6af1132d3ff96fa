"""The exceptions that signoff reports as an error message instead of a traceback."""


class SignoffError(Exception):
    """The base class of expected failures. The message states the cause and, if known, the fix."""

    exit_code = 1


class InputError(SignoffError):
    """Invalid usage, input or settings. Nothing was stored."""

    exit_code = 2


class NotFoundError(InputError):
    """No proposal or job has the requested id."""


class LedgerError(SignoffError):
    """The ledger is missing, corrupt or unwritable, or its schema is newer than this version supports."""


class LeaseLostError(SignoffError):
    """This worker no longer holds the job's lease. Its handler must stop."""


class LockLostError(SignoffError):
    """This daemon no longer holds the ledger's lock. It must stop, because another may have acquired it."""
