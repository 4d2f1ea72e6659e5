"""Opening the files that users hand us, whatever their encoding, name or size."""

from syncbench._inputs.documents import read_json, require
from syncbench._inputs.formats import Format, identify

__all__ = ["Format", "identify", "read_json", "require"]
