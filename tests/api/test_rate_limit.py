import time

import pytest

from facesearch.api.middleware.limits import RateLimiter
from facesearch.errors import BusyError
from facesearch.runtime.process_group import ProcessGroup


def test_capacity_is_per_key_and_returns_continuously(tmp_path, monkeypatch):
    def set_clock(seconds):
        monkeypatch.setattr(time, "monotonic_ns", lambda: int((1000 + seconds) * 1e9))

    set_clock(0)
    limiter = RateLimiter(ProcessGroup(tmp_path), requests_per_minute=60)
    for _ in range(60):
        limiter.count_request(1)
    with pytest.raises(BusyError, match="60 searches per minute") as raised:
        limiter.count_request(1)
    assert (raised.value.code, raised.value.extra) == ("rate_limited", {"retry_after": 1})
    limiter.count_request(2)

    set_clock(2.5)
    limiter.count_request(1)
    limiter.count_request(1)
    with pytest.raises(BusyError):
        limiter.count_request(1)
