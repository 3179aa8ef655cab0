"""Who is asking, and what they may do."""

from tiphys.service.accounts.gate import Gate

__all__ = ["Gate"]
