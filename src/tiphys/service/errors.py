"""Refusals that the API gives a code of their own. Any other TiphysError is a bad request."""

from tiphys.model.errors import TiphysError


class Unauthenticated(TiphysError):
    pass


class PermissionDenied(TiphysError):
    """Also for what does not exist, unless the caller would be allowed to see it."""


class NoSuchThing(TiphysError):
    pass


class Duplicate(TiphysError):
    pass


class WrongState(TiphysError):
    """The request is sound, but not now: a sync is under way, say."""


class TooMany(TiphysError):
    pass


class Unimplemented(TiphysError):
    pass
