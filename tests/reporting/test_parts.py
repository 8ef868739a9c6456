"""The pages about rules, whole graphs and real text, on a phone and on paper."""

from pathlib import Path

import numpy as np
import pypdf
import pytest
import torch

import certify
from certify import InputBox
from tests.rules.models import TOML, risk
from tests.sources.language_models import WORDS, saved

LONG = "<img src=x>" + "W" * 80
# The text of all that pokes out of the window.
OUTSIDE = """() => [...document.querySelectorAll("body *")]
    .filter(x => x.getBoundingClientRect().right > innerWidth + 0.5).map(x => x.textContent)"""


def rules():
    broken = f'[[rule]]\nname = "{LONG}"\nwhen = "age >= 45"\nalways = "high"\n'
    Path("rules.toml").write_text(TOML + "".join(broken.replace("W", x) for x in "WMOQUD"))
    result = certify.prove(risk(), rules="rules.toml", jobs=1)
    certify.report(result, risk(), "r.html", rules="rules.toml")
    return "every layer, this model breaks 6 of the 7 rules", ["Old smokers", "body weight", LONG]


class Residual(torch.nn.Module):
    """Its features stay within 2, and class 1 needs one above 3."""

    def __init__(self):
        super().__init__()
        self.last = torch.nn.Linear(2, 3)
        self.last.weight.data = torch.tensor([[1.0, 0], [0, 1], [0, 0]])
        self.last.bias.data = torch.tensor([0, -3.5, 0.5])

    def forward(self, x):
        return self.last(x + torch.tanh(x))


def graph():
    head = certify.load(Residual().eval(), input_shape=[2], labels=["a", LONG, "c"])
    result = certify.prove(head, InputBox(-1, 1), precision="fp32", jobs=1)
    certify.report(result, head, "r.html", weakest=0, data=np.array([[1.0, 0]]))
    phrases = [
        "held back by the earlier layers",
        "allows for the rounding of sums",
        "nonlinear units",
    ]
    return "every layer, run with 32-bit numbers (fp32), 1 of this model's 3", [*phrases, LONG]


def text():
    folder = saved(Path("model"))
    Path("text.txt").write_text(" ".join([*WORDS[3:], "<|call|>"]))
    certify.report(certify.prove(folder, jobs=1), folder, "r.html", weakest=0, text="text.txt")
    return "the last layer alone, ", ["won 0 of 1", "<|call|>", "--text FILE tests the whole model"]


def squeezed(words):
    return "".join(words.split())


@pytest.mark.parametrize("write", [rules, graph, text])
def test_all_of_it_fits_a_phone_and_is_printed(tab, here, write):
    headline, phrases = write()
    tab.set_viewport_size({"width": 320, "height": 640})
    tab.emulate_media(media="screen")
    tab.goto((here / "r.html").as_uri())
    assert tab.inner_text("h1").startswith(f"Looking at {headline}")
    assert tab.evaluate(OUTSIDE) == [] and not tab.locator("img").count()
    assert all(x in tab.inner_text("#needs") for x in ("for the certificate", "pip install"))
    shown = tab.inner_text("body")
    tab.emulate_media(media="print")
    tab.pdf(path="r.pdf", format="A5")
    sheets = [squeezed(sheet.extract_text()) for sheet in pypdf.PdfReader("r.pdf").pages]
    for phrase in phrases:
        assert phrase in shown and squeezed(phrase) in "".join(sheets), phrase
    # No counterexample is parted from its rule, and no observation from its column's name.
    for sheet in sheets:
        assert (
            sheet.count("Broken:") == sheet.count("Thisinputbreaksit.") <= sheet.count("bodyweight")
        )
        assert "online1" not in sheet or "Bestprobability" in sheet
