from cuepool import http_denied, http_overload, http_transient
from cuepool._values.http import diagnose

_KINDS = {
    (True, True, False): "overload",
    (True, False, False): "overload, no retry",
    (False, True, False): "transient",
    (False, False, True): "denied",
    (False, False, False): "other",
}


def kind(error):
    """What the three functions say, in a word. Answers that contradict each other have none."""
    return _KINDS[http_overload(error) is not None, http_transient(error), http_denied(error)]


def reach(error):
    """How far a pool takes the call to have got, which decides whether it waits and repeats."""
    diagnosis = diagnose(error)
    return {
        (True, True, True): "never connected",
        (False, True, True): "turned away",
        (False, False, True): "unavailable",
        (False, False, False): "unknown",
    }[diagnosis.never_connected, diagnosis.not_acted_on, diagnosis.unavailable]


def wait(error):
    return http_overload(error).retry_after
