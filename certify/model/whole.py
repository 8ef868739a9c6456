"""A head together with the layers before it."""

from dataclasses import fields, replace

from certify.kernel.domains import Domain, InputBox
from certify.kernel.floats import Floats
from certify.model.head import Head
from certify.model.lowering import NotANetwork, lowered


def model_for(head: Head, domain: Domain | None) -> Head:
    """What a statement about `domain` is about: the whole network, or else the head alone."""
    alone = head.alone or head
    if domain is None or domain.inputs is None:
        return alone
    return head if head.network else whole_model(alone)


def point_ends(domain: Domain, size: int) -> tuple[Floats, Floats]:
    """The bounds on a point's entries, be they inputs or features."""
    return (domain.lower, domain.upper) if isinstance(domain, InputBox) else domain.ends(size)


def network_warnings(head: Head) -> tuple[str, ...]:
    """The reader's warnings, less those that only advise a box of inputs."""
    advice = "--input-lower", "a proof from the inputs"
    return tuple(text for text in head.origin.warnings if not any(x in text for x in advice))


def whole_model(head: Head) -> Head:
    try:
        model = lowered(head, head.chain)
    except NotANetwork as error:
        known = f"in its own range ({head.own_range})" if head.own_range else "for any features"
        raise NotANetwork(
            f"{head.origin.name} cannot be proved from its inputs: {error}. Without --input-lower "
            f"and --input-upper its head can still be proved, {known} or within --lower and "
            "--upper on the features"
        ) from error
    # Fields alone, since what the head has cached about its weights may not hold for the model's.
    whole = object.__new__(Head)
    vars(whole).update({field.name: getattr(head, field.name) for field in fields(head)})
    vars(whole).update(
        vars(model), alone=head, origin=replace(head.origin, warnings=network_warnings(head))
    )
    return whole
