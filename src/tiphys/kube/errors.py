"""What the API server can answer, apart from success."""

from tiphys.model.errors import TiphysError


class Unreachable(TiphysError):
    """No verdict came. The same request may work later, and a write may have been made."""


class ApiError(TiphysError):
    """The server refused the request."""

    def __init__(self, status: int, message: str, fields: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.fields = fields  # those that it found invalid

    @property
    def is_malformed(self) -> bool:
        """A value has the wrong type. Nothing else that happens in the cluster can mend that."""
        return (self.status == 400 and "cannot be handled as" in str(self)) or (
            self.status == 422 and "must be of type" in str(self)
        )


class NotFound(ApiError):
    pass


class AlreadyExists(ApiError):
    pass


class Conflict(ApiError):
    """The object has changed since the version that the request was decided on."""


class KindUnavailable(TiphysError):
    """Objects of some kind cannot be read, so nothing is known about them."""


class ClusterUnavailable(KindUnavailable):
    """A cluster that apps deploy to does not answer, or does not let us in."""
