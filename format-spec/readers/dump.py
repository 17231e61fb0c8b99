"""Prints a store as JSON, using reel.py:  python dump.py FILE"""

import json
import math
import sys
from typing import Any

from reel import Field, Reel, ReelError


def describe_sample(field: Field, sample: int) -> dict[str, Any] | None:
    if (array := field.read(sample)) is None:
        return None
    if field.role == "text":
        return {"shape": array.shape, "text": array.tobytes().decode()}
    elements = [value if math.isfinite(value) else json.dumps(value) for value in array.ravel().tolist()]
    description = {"shape": array.shape, "elements": elements}
    if (values := field.values(sample)) is not None:
        description["value_index"] = [
            {"value": value, "total": total, "middle": field.nth_pixel(sample, value, total // 2)}
            for value, (total, _) in values.items()
        ]
    return description


def describe(store: Reel) -> dict[str, Any]:
    fields: dict[str, dict[str, Any]] = {
        name: {"name": name, "dtype": field.dtype, "role": field.role, "tile_edge": field.edge}
        | {"dims": field.dims, "samples": [describe_sample(field, i) for i in range(store.samples)]}
        for name, field in store.fields.items()
    }
    keys = fields["key"]["samples"] if "key" in fields else []
    return {
        "samples": store.samples,
        "fingerprint": store.fingerprint,
        "attributes": store.attributes(),
        "samples_by_key": [store.find(key["text"]) for key in keys],
        "unreadable": store.unreadable,
        "fields": list(fields.values()),
    }


if __name__ == "__main__":
    try:
        print(json.dumps(describe(Reel(sys.argv[1]))))
    except ReelError as error:
        sys.exit(f"{sys.argv[1]}: {error}")
