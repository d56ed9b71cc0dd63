import ast
from unittest.mock import Mock

import numpy as np

from facesearch.core.arrays import arrays_from_bytes, arrays_to_bytes


def test_header_parsing_is_retried_after_system_error(monkeypatch):
    data = arrays_to_bytes({"weights": np.arange(6.0).reshape(2, 3)})
    header = {"descr": "<f8", "fortran_order": False, "shape": (2, 3)}
    with monkeypatch.context() as patch:
        patch.setattr(ast, "literal_eval", Mock(side_effect=[SystemError, header]))
        arrays = arrays_from_bytes(data)
    assert arrays["weights"].tolist() == [[0, 1, 2], [3, 4, 5]]
