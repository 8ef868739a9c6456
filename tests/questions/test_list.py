"""The one list of questions, against the kernel's and the search's."""

from certify.kernel import reader
from certify.questions import FLAGS, QUESTIONS
from certify.search import pricing


def test_every_question_of_the_kernel_has_one_module():
    assert sorted(x.kernel.kind for x in QUESTIONS) == sorted(["argmax", *reader.QUESTIONS])


def test_each_names_a_pricing_and_flags_that_exist():
    for inquiry in QUESTIONS:
        if inquiry.kernel.kind != "rules":  # They are asked of networks, which have no screen.
            assert issubclass(getattr(pricing, inquiry.pricing), pricing.Pricing)
        assert set(inquiry.also_takes) <= FLAGS.keys()
    assert len(FLAGS) == sum(len(inquiry.flags) for inquiry in QUESTIONS)
