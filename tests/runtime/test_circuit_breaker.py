from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from facesearch.runtime.circuit_breaker import CircuitBreaker, CircuitOpenError


def call_service(breaker, error=None):
    with breaker.guard_call():
        if error:
            raise error


def call_from_other_thread(breaker):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(call_service, breaker).result()


def test_open_breaker_rejects_other_threads_until_a_retry_succeeds():
    breaker = CircuitBreaker((OSError,))
    for _ in range(2):  # a failed retry keeps the breaker open
        with pytest.raises(ConnectionError):
            call_service(breaker, ConnectionError())
    with breaker.guard_call(), pytest.raises(CircuitOpenError):
        call_from_other_thread(breaker)
    with breaker.guard_call():
        call_from_other_thread(breaker)


def test_health_check_runs_only_while_open():
    health_check = Mock(side_effect=[TimeoutError, None])
    breaker = CircuitBreaker((OSError,), health_check)
    with pytest.raises(KeyError):  # not a failure type, so the breaker stays closed
        call_service(breaker, KeyError())
    with pytest.raises(ConnectionError):
        call_service(breaker, ConnectionError())
    assert health_check.call_count == 0
    with pytest.raises(TimeoutError):
        call_service(breaker, ConnectionError())
    with breaker.guard_call():
        call_from_other_thread(breaker)
    assert health_check.call_count == 2
