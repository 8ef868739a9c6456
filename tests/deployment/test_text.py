"""Real text through a tiny language model, against that model's own logits."""

import csv
import json
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import certify as api
from certify.sources.texts import Text, read_documents
from tests.sources.language_models import CALL, DONE, WORDS, logits_on, saved, tokenizer
from tests.sources.tiny_models import VOCABULARY, build

TYPES = {None: torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_random = np.random.default_rng(0)
LINES = [" ".join([*_random.choice(WORDS[3:], 9), "<|call|>"]) for _ in range(6)]
TEXT = "\n".join(LINES)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("model"))


@pytest.fixture
def text(here):
    Path("text.txt").write_text(TEXT)
    return "text.txt"


def log_softmax(logits):
    return torch.log_softmax(torch.tensor(logits), dim=1).numpy()


@pytest.mark.parametrize("precision", TYPES)
def test_each_record_is_that_of_the_models_own_logits(folder, text, precision):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=TYPES[precision])
    ids, logits = logits_on(model, TEXT)
    logs, runner_up = log_softmax(logits), np.sort(logits, axis=1)[:, -2:-1]
    result = api.prove(folder, text=text, precision=precision, jobs=1)
    assert (result.data.rows, result.data.outside) == (60, 0)
    for k, row in enumerate(result.rows()):
        wins, due = (logits > runner_up)[:, k], np.append(ids[1:] == k, False)
        assert (row["wins"], row["due"]) == (wins.sum(), due.sum())
        assert row["wins_when_due"] == (wins & due).sum()
        assert row["best_probability"] == pytest.approx(np.exp(logs[:, k].max()), rel=1e-3)
        best = logs[:, k].argmax()
        assert row["line"] == 1 + best // 10 and row["context"].endswith(TEXT.split()[best])
        if due.any():
            typical = np.exp(logs[due, k].mean())
            assert row["probability_when_due"] == pytest.approx(typical, rel=1e-3)
    assert {row["answer"] for row in result.rows()} >= {"seen", "possible but never seen"}


def test_untrained_tokens_pass_the_proof_and_fail_on_text(certify, folder, text):
    proof = "--classes", "added", "--precision", "bf16", "--fail-on-unargmaxable"
    certify("prove", folder, *proof, "-o", "c")
    gate = "--text", text, "--require-seen", "<|call|>", "--min-recall", 0.5
    for command in ("prove", folder), ("check", "c", folder):
        found = certify(*command, *proof, *gate, "--json", code=1)
        assert found["argmaxable"] == 2 and found["gate"]["below_min_recall"] == [CALL]
        assert [(x["class"], x["due"]) for x in found["observed"]] == [(CALL, 6), (DONE, 0)]
    said = certify("check", "c", folder, *proof, *gate, code=1)
    assert "won 0 of 6" in said and "1 class below min recall (48)" in said
    assert "won 0 of 6" in certify("explain", "c", folder, "--classes", "<|call|>", "--text", text)
    certify("report", "c", folder, "--text", text, "-o", "r.html", "--csv", "r.csv", "--weakest", 0)
    page = Path("r.html").read_text()
    assert "won 0 of 6" in page and "<span>--text</span>" in page
    with Path("r.csv").open(encoding="utf-8-sig") as table:
        assert [row["due"] for row in csv.DictReader(table)] == ["6", "0"]


def test_training_the_tokens_passes_the_gate():
    model, ids = build("LlamaForCausalLM"), tokenizer()(TEXT, return_tensors="pt").input_ids
    gate = {"text": [TEXT], "classes": "added", "require_seen": [CALL], "min_recall": 0.9}
    assert not api.prove(api.load(model, tokenizer=tokenizer()), **gate).passed
    optimiser = torch.optim.Adam(model.train().parameters(), 0.03)
    for _ in range(40):
        optimiser.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimiser.step()
    result = api.prove(api.load(model, tokenizer=tokenizer()), precision="bf16", **gate)
    assert result.passed and result.rows()[0]["recall"] == 1
    assert model.training and model.dtype == torch.float32


CHAT = [{"role": "user", "content": "w9 w8"}, {"role": "assistant", "content": "w7 <|done|>"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", json.dumps({"messages": CHAT}) + "\n\n" + json.dumps(CHAT) + "\n"),
        ("a.txt", 2 * (json.dumps({"messages": CHAT, "id": 1}) + "\r\n")),
        ("a.json", json.dumps([CHAT, {"prompt": CHAT[:1], "completion": CHAT[1:]}], indent=1)),
        ("a.jsonl", '"user w9 w8 </s> assistant w7 <|done|> </s>"\n' + json.dumps({"text": CHAT})),
    ],
)
def test_chats_as_they_are_saved(folder, here, name, content):
    Path(name).write_text(content, "utf-8-sig", newline="")
    result = api.prove(folder, classes=["added", "eos"], text=name, jobs=1)
    assert result.data.rows == 16 and [row["due"] for row in result.rows()] == [4, 0, 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"text": "w9"}\n{"text": "w8', "line 2: it is not JSON"),
        ('{"text": "w9"}\n{"body": "w8"}', r"line 2: each must be .*\(it has body\)"),
        ('[\n{"text": "w9"},\n{"text": w8}\n]', r"line 3: it is not JSON \(.* at column 10"),
        ("\n \n", "holds no text"),
    ],
)
def test_bad_text(folder, here, content, cause):
    Path("a.jsonl").write_text(content)
    with pytest.raises(api.InputError, match=cause):
        api.prove(folder, text="a.jsonl")


@pytest.mark.parametrize(
    "table",
    [
        'text,label\n"w9, w8",1\nw7,\n',
        "My export\r\nLabel;Text\r\n1;w9, w8\r\n;\r\n;w7\r\n",
    ],
)
def test_a_table_is_not_taken_for_prose(here, table):
    Path("a.csv").write_text(table, "utf-8-sig", newline="")
    found = read_documents(Text("a.csv"), 1, print)
    assert [(x.content, x.label) for x in found] == [("w9, w8", "1"), ("w7", "")]
    for bad, cause in ("text,label\nw9, w8,1\n", "line 2: .* quote"), ("a,b\n1,2", "no column"):
        Path("a.csv").write_text(bad)
        with pytest.raises(api.InputError, match=cause):
            read_documents(Text("a.csv"), 1, print)


def test_only_the_model_that_was_read_is_run(folder, text):
    for source, cause in [
        (api.load(folder, logit_scale=2), "not those of the head that was read"),
        (api.load(build("LlamaForCausalLM")), "tokenizer="),
        (api.load(build("BertForMaskedLM"), tokenizer=folder), "causal language models"),
        ("five.npz", "transformers can run"),
    ]:
        with pytest.raises(api.InputError, match=cause):
            api.prove(source, text=text)


def test_long_text_is_run_in_windows_and_within_the_time_limit(folder, text, monkeypatch):
    monkeypatch.setattr("certify.sources.live.language_runs.LONGEST_WINDOW", 16)
    shown = []
    api.prove(folder, text=text, progress=lambda *step: shown.append(step), jobs=1)
    assert [done for stage, done, _ in shown if "tokens" in stage] == [0, 16, 32, 48, 60]

    def run_out(stage, done, total):
        if done == 32:
            monkeypatch.setattr(time, "time", lambda: float("inf"))

    result = api.prove(folder, text=text, time_limit=600, progress=run_out, min_recall=0, jobs=1)
    assert result.data.rows == 32 and "time limit came after 32 tokens" in result.warnings[-1]
    assert len(result.failures["not_fully_tested"]) == VOCABULARY


def test_a_soft_cap_and_a_classifier():
    capped = build("Gemma2ForCausalLM", final_logit_softcapping=2.0)
    rows = api.prove(api.load(capped, tokenizer=tokenizer()), classes=[5], text=[TEXT]).rows()
    best = np.exp(log_softmax(logits_on(capped, TEXT)[1])[:, 5].max())
    assert rows[0]["best_probability"] == pytest.approx(best, rel=1e-3)
    model = build("BertForSequenceClassification")
    said = [int(logits_on(model, line)[1].argmax()) for line in LINES]
    texts = [{"text": line, "label": f"class {k}"} for line, k in zip(LINES, said, strict=True)]
    head = api.load(model, tokenizer=tokenizer())
    result = api.prove(head, text=texts, require_seen=said, min_recall=1)
    assert result.passed and result.data.seen == tuple(sorted(set(said)))


def test_a_tokenizer_that_is_larger_than_the_head_fails_the_gate(certify, here):
    saved("big", added=[*(f"<|{k}|>" for k in range(5)), "<|late|>"])
    Path("late.jsonl").write_text('"w9 <|late|>"\n"w9 <|0|>"\n')
    for gate in (
        ["--fail-on-unargmaxable"],
        ["--classes", "added", "--fail-on-unargmaxable"],
        ["--classes", "added", "--require", "added"],
        ["--require", "<|late|>"],
        ["--classes", "added", "--require-seen", "53", "--text", "late.jsonl"],
    ):
        assert 'without a row (53: "<|late|>")' in certify("prove", "big", *gate, code=1)
    certify("prove", "big", "--classes", "added", "--allow", "<|late|>")
    certify("prove", "big", "--classes", "eos", "--require", "eos")
    assert "no rows for the added tokens" in certify(
        "prove", "five.npz", "--tokenizer", "big", "--classes", "added", code=2
    )


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        ("added", [CALL, DONE]),
        ("eos", [2]),
        ("special", [0, 1, 2]),
        ("padding", [50, 51, 52]),
        ("all", list(range(VOCABULARY))),
        ('"all"', [3]),
        ('"added", eos,7-8,w9', [2, 4, 7, 8, 9]),
        ("w9,all", [3, 9]),
    ],
)
def test_groups_of_tokens(certify, folder, written, classes):
    found = certify("prove", folder, "--classes", written, "--jobs", 1, "--json")
    assert found["statement"]["covered"] == len(classes)
    result = api.prove(folder, classes=[20], require=written, jobs=1)
    assert result.failures["uncovered"] == [k for k in classes if k != 20]
