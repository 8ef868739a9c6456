"""What a statement is about: a head alone, or the whole network that ends in it."""

from weakref import WeakKeyDictionary

from certify.kernel.domains import Domain, InputBox
from certify.kernel.floats import Floats
from certify.kernel.model import Model
from certify.model.head import Head
from certify.model.lowering import NotANetwork, lowered

# A network is lowered and hashed once, however many steps of a run ask for it.
_lowered: WeakKeyDictionary[Head, Model] = WeakKeyDictionary()


def model_for(head: Head, domain: Domain | None) -> Model:
    """The whole network for a box of inputs, and the head alone for any other domain."""
    return whole_model(head) if domain and domain.inputs else head


def point_ends(domain: Domain, size: int) -> tuple[Floats, Floats]:
    """The bounds on a point's entries, be they inputs or features."""
    return (domain.lower, domain.upper) if isinstance(domain, InputBox) else domain.ends(size)


def whole_model(head: Head) -> Model:
    try:
        if head not in _lowered:
            _lowered[head] = lowered(head, head.graph)
    except NotANetwork as error:
        if head.origin.raw_output:
            raise NotANetwork(f"{head.origin.name} cannot be verified: {error}") from error
        known = f"in its own range ({head.own_range})" if head.own_range else "for any features"
        raise NotANetwork(
            f"{head.origin.name} cannot be proved from its inputs: {error}. Without rules or "
            f"input bounds its head can still be proved, {known} or within --lower and --upper "
            "on the features"
        ) from error
    return _lowered[head]
