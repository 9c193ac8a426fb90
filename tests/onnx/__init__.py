import pytest

pytest.importorskip("onnxruntime")  # it lags behind the newest Python
