"""An API server that throttles, or forgets its place in a list."""

import http.server
import json
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from nemo_numa._cluster import api
from nemo_numa._cluster.connection import ClusterTarget, connect
from nemo_numa._cluster.names import NAMESPACE, NODE
from nemo_numa._rank.errors import InputError
from tests.cluster.support.control_plane import write_kubeconfig


class Clock:
    """Stands in for the module `time`, so that nothing waits."""

    def __init__(self):
        self.pauses = []

    def sleep(self, seconds):
        self.pauses.append(seconds)

    def monotonic(self):
        return sum(self.pauses)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(api, "time", Clock())
    return api.time


@pytest.fixture
def served(tmp_path):
    """Gives a cluster that sends these (status, Retry-After, body) in turn, and the requests that it gets."""
    answers, requests = [], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append((parse_qs(urlsplit(self.path).query).get("continue"), sent))
            status, retry_after, body = answers.pop(0)
            header = f"Retry-After: {retry_after}\r\n" if retry_after else ""
            self.wfile.write(f"HTTP/1.0 {status} X\r\n{header}\r\n{json.dumps(body)}".encode())

        do_GET = do_POST = answer

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        path = write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{server.server_port}", {"token": "t"})

        def serve(*given):
            answers.extend(given)
            return connect(ClusterTarget(str(path), timeout=20)), requests

        yield serve
        server.shutdown()


def page(names, token=None):
    return 200, None, {"metadata": {"continue": token}, "items": [{"metadata": {"name": name}} for name in names]}


def refusal(status, retry_after=None):
    return status, retry_after, {"message": "not now"}


def test_a_throttled_write_is_sent_again_when_the_server_says(served, clock):
    cluster, requests = served(refusal(429, "3"), refusal(429), refusal(503, "2"), (201, None, {"made": True}))
    manifest = NAMESPACE.new("a", labels={})
    assert cluster.create(manifest) == {"made": True}
    assert clock.pauses == [3, 1, 2]
    assert [json.loads(sent) for _, sent in requests] == [manifest] * 4


@pytest.mark.parametrize(("retry_after", "pauses"), [("8", [8, 8, 4]), ("3600", [20]), (None, [1] * 20)])
def test_waiting_ends_at_the_time_limit(served, clock, retry_after, pauses):
    cluster, _ = served(*[refusal(429, retry_after)] * 30)
    with pytest.raises(InputError, match=r"too busy.*--request-timeout"):
        cluster.version()
    assert clock.pauses == pauses


@pytest.mark.parametrize("answer", [refusal(503), refusal(504, "1")])
def test_a_write_that_may_have_been_made_is_not_repeated(served, clock, answer):
    cluster, requests = served(answer)
    with pytest.raises(InputError, match="not now"):
        cluster.create(NAMESPACE.new("a", labels={}))
    assert len(requests) == 1


def test_an_expired_list_starts_again_and_gives_each_object_once(served):
    cluster, requests = served(page("ac", "old"), refusal(410), page("ab", "new"), page("cd"))
    assert sorted(found["metadata"]["name"] for found in cluster.list(NODE)) == list("abcd")
    assert [token for token, _ in requests] == [None, ["old"], None, ["new"]]


def test_a_list_that_always_expires_is_given_up(served):
    cluster, requests = served(*[page("a", "old"), refusal(410)] * 10)
    with pytest.raises(InputError, match="410"):
        list(cluster.list(NODE))
    assert len(requests) == 8
