"""A template as the kernel sees it. Arrays are addresses, and `Template` keeps them alive."""

import numpy as np

# A feature's arrays, and then the request's own numbers.
KEYS, LENGTHS, WEIGHTS, MIN_VERSION, TIMEOUT, END = range(6)

HOLE = np.dtype(
    [
        ("bytes_before", np.int64),  # Of the template's text, since the hole before it.
        ("holds", np.int64),
        ("feature", np.int64),
    ]
)
FEATURE = np.dtype(
    [
        ("unsigned", np.int64),
        ("key_work", np.int64),
        ("label_bytes", np.int64),  # Of the reply, from its name up to its number of rows.
    ]
)
TEMPLATE = np.dtype(
    [
        ("text", np.int64),
        ("holes", np.int64),
        ("hole_count", np.int64),
        ("features", np.int64),
        ("resolved", np.int64),
        ("feature_count", np.int64),
        ("labels", np.int64),  # The reply's opening, what follows its version, and each feature's.
        ("opening_bytes", np.int64),
        ("heading_bytes", np.int64),
        ("label_bytes", np.int64),
        ("on_device", np.int64),
        ("binary", np.int64),
        ("most_keys", np.int64),
        ("most_key_bytes", np.int64),
        ("most_value_bytes", np.int64),
    ]
)
