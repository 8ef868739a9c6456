"""The real Hub client, against a small server on the loopback address."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download, hf_hub_url
from safetensors.numpy import save

from certify.sources import load
from certify.sources.models.hub import Address, parse_address
from tests.sources.folders import EMBEDDINGS, GAIN, HEAD, refusal

COMMITS = {"main": "a" * 40, "old": "b" * 40}
SHARDS = {
    "model.embed_tokens.weight": "1.safetensors",
    "model.norm.weight": "2.safetensors",
    "lm_head.weight": "3.safetensors",
}


def files(commit):
    return {
        "config.json": json.dumps({"architectures": ["LlamaForCausalLM"]}).encode(),
        "model.safetensors.index.json": json.dumps({"weight_map": SHARDS}).encode(),
        "1.safetensors": save({"model.embed_tokens.weight": EMBEDDINGS}),
        "2.safetensors": save({"model.norm.weight": GAIN}),
        "3.safetensors": save({"lm_head.weight": HEAD if commit == COMMITS["main"] else -HEAD}),
        "extra/head.csv": b"1,2\n2,1\n",
    }


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        if "/owner/" not in path:
            return self.reply(404)
        for start, statuses in self.server.busy.items():
            if statuses and path.startswith(start):
                return self.reply(statuses.pop())
        _, name, route, revision, *file = path.removeprefix("/api/models").strip("/").split("/")
        commit = COMMITS.get(revision, revision)
        if name == "typo":
            self.reply(401, error="RepoNotFound")
        elif commit not in COMMITS.values():
            self.reply(404, error="RevisionNotFound")
        elif route == "tree":
            tree = [{"type": "file", "path": x, "size": 1, "oid": commit} for x in files(commit)]
            self.reply(200, json.dumps(tree).encode())
        elif not file:
            siblings = [{"rfilename": file} for file in files(commit)]
            self.reply(200, json.dumps({"id": name, "sha": commit, "siblings": siblings}).encode())
        elif name == "gated":
            self.reply(403, error="GatedRepo")
        else:
            self.server.fetched.add("/".join(file))
            self.reply(200, files(commit)["/".join(file)], commit=commit)

    do_HEAD = do_GET

    def reply(self, status, body=b"", error="", commit=""):
        self.send_response(status)
        self.send_header("X-Error-Code", error)
        self.send_header("Retry-After", self.server.retry_after)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.fetched, server.busy, server.retry_after = set(), {}, "0"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
    assert hf_hub_url("owner/model", "file").startswith(endpoint)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


def test_only_the_needed_shards_are_downloaded(hub, capfd):
    head = load("owner/model")
    assert np.array_equal(head.weights, HEAD)
    assert hub.fetched == {
        "config.json",
        "model.safetensors.index.json",
        "2.safetensors",
        "3.safetensors",
    }
    assert head.origin.revision == COMMITS["main"]
    assert capfd.readouterr() == ("", "")


def test_revision_is_resolved_and_reopens(hub):
    head = load("owner/model", revision="old")
    assert np.array_equal(head.weights, -HEAD)
    assert head.origin.options == {"revision": COMMITS["old"]}
    assert load(head.origin.source, **head.origin.options).sha256 == head.sha256


def test_one_file_by_its_url(hub):
    head = load("https://huggingface.co/owner/model/blob/main/extra/head.csv")
    assert head.weights.tolist() == [[1, 2], [2, 1]]
    assert load(head.origin.source, **head.origin.options).sha256 == head.sha256


def test_cached_model_works_without_a_network(hub, monkeypatch):
    expected = load("owner/model").sha256
    stop(hub)
    head = load("owner/model")
    assert (head.sha256, head.origin.revision) == (expected, COMMITS["main"])
    assert "cached commit" in head.origin.warnings[0]
    assert "cannot be reached" in refusal("owner/other")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load("owner/model").origin.warnings == ()
    assert "cannot download 1.safetensors" in refusal(
        "owner/model", weight="model.embed_tokens.weight"
    )


def test_half_cached_model_without_a_network(hub):
    load("hf://owner/model/extra/head.csv")
    stop(hub)
    assert "cannot download config.json" in refusal("owner/model")


@pytest.mark.parametrize("listed", [True, False])
def test_a_partial_cache_is_not_taken_for_the_repository(listed, hub, monkeypatch):
    """The one file of weights that is cached would pass for the model, if it were all there is."""
    for file in ("3.safetensors", "config.json"):
        hf_hub_download("owner/model", file)
    if listed:
        load("hf://owner/model/3.safetensors")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    wanted = "model.safetensors.index.json" if listed else "model.safetensors"
    assert f"cannot download {wanted} of" in refusal("owner/model")
    head = load("hf://owner/model/3.safetensors")
    assert np.array_equal(head.weights, HEAD)
    assert any("does not list" in warning for warning in head.origin.warnings) != listed


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("request_path", ["/api/", "/owner/"])
def test_a_busy_hub_is_asked_again(request_path, status, hub, capfd):
    hub.busy[request_path] = [status]
    assert np.array_equal(load("owner/model").weights, HEAD)
    assert hub.busy[request_path] == []
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("retry_after", "requests"), [("0", 4), ("3600", 1)])
def test_a_hub_that_stays_busy(retry_after, requests, hub):
    hub.busy["/api/"], hub.retry_after = [429] * 10, retry_after
    assert "busy (status 429)" in refusal("owner/model")
    assert len(hub.busy["/api/"]) == 10 - requests


def test_revision_in_the_address(hub):
    head = load("hf://models/owner/model@old")
    assert np.array_equal(head.weights, -HEAD)
    assert load(head.origin.source, **head.origin.options).sha256 == head.sha256
    assert "names revision old" in refusal("hf://owner/model@old", revision="new")
    assert "not the address of a model" in refusal("hf://datasets/owner/model@old")


def test_each_failure_has_its_own_line(hub):
    assert "check the spelling" in refusal("owner/typo")
    assert "is gated" in refusal("owner/gated")
    assert "no revision new" in refusal("owner/model", revision="new")
    assert "no file or folder nope" in refusal("hf://owner/model/nope")
    assert "not a Hugging Face URL" in refusal("https://example.org/head.npz")


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("gpt2", Address("gpt2")),
        ("timm/resnet18.a1_in1k", Address("timm/resnet18.a1_in1k")),
        ("https://huggingface.co/a/b/", Address("a/b")),
        ("huggingface.co/a/b?library=transformers", Address("a/b")),
        ("https://hf.co/gpt2/tree/v1", Address("gpt2", "v1")),
        ("https://huggingface.co/a/b/tree/refs%2Fpr%2F4", Address("a/b", "refs/pr/4")),
        (
            "https://huggingface.co/a/b/resolve/v1/c/d.gguf?download=true",
            Address("a/b", "v1", "c/d.gguf"),
        ),
        ("hf://gpt2", Address("gpt2")),
        ("hf://models/gpt2", Address("gpt2")),
        ("https://huggingface.co/gpt2", Address("gpt2")),
        ("https://www.huggingface.co/a/b", Address("a/b")),
        ("hf://a/b/tree/c.npz", Address("a/b", None, "tree/c.npz")),
        ("hf://models/a/b", Address("a/b")),
        ("hf://gpt2@v1/c.npz", Address("gpt2", "v1", "c.npz")),
        ("hf://a/b@v1/c/d.gguf", Address("a/b", "v1", "c/d.gguf")),
        ("hf://models/a/b@refs/pr/4/c", Address("a/b", "refs/pr/4", "c")),
        ("hf://a/b@new%2Fhead", Address("a/b", "new/head")),
        ("hf://a/b/c@2.npz", Address("a/b", None, "c@2.npz")),
        ("data/head.npz", None),
        ("./model", None),
        ("/models/gpt2", None),
        ("a/b/c", None),
    ],
)
def test_addresses(text, address):
    assert parse_address(text, None) == address
