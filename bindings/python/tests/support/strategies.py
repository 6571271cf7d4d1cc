"""Hypothesis strategies for IDs and random seeds."""

import numpy as np
from hypothesis import strategies as st

ID_DTYPES = st.sampled_from([np.int32, np.int64])
RANDOM_SEEDS = st.integers(0, 2**64 - 1)
#: Small IDs, which repeat often, and IDs that overflow or truncate in 32 bits.
ANY_ID = st.integers(-3, 40) | st.sampled_from([-(2**63), 2**63 - 1, 2**32, 2**32 + 1])
