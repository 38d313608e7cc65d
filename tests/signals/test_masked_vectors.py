import numpy as np
import pytest

from pmmtorch.vectors import as_sequences, as_step


def test_what_lies_under_a_numpy_mask_is_never_taken_for_data():
    steps = np.ma.masked_equal([[1.0, 2.0], [3.0, -999.0]], -999.0)
    with pytest.raises(ValueError, match="sequence 0: it has masked values"):
        as_sequences([steps])
    with pytest.raises(ValueError, match="2 finite numbers"):
        as_step(steps[1], 2)
    assert as_step(steps[0], 2).tolist() == [1, 2]
