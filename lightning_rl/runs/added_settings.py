"""Settings that stored runs may lack, each with the value that does what those runs did.

A new argument needs a row here unless its default is the earlier behaviour. A row is under the name
of an algorithm's or a buffer's class, and holds for its subclasses unless they have their own.
"""

from typing import Any

ADDED_SETTINGS: dict[str, dict[str, Any]] = {}
