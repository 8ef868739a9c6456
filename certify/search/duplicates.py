"""Refutes a class by a rival with the same row and no smaller a bias."""

from certify.base.head import Head
from certify.kernel.duplicates import duplicate_groups
from certify.kernel.evidence import Evidence, Refutation
from certify.kernel.statement import Statement


def propose_duplicates(head: Head, statement: Statement) -> Evidence:
    refutations = []
    for group in duplicate_groups(head):
        rivals = [i for i in group if statement.competing[i]]
        strongest = sorted(rivals, key=lambda i: -head.bias[i])[:2]
        for k in group:
            rival = next((i for i in strongest if i != k), None)
            if rival is not None:
                refutations.append(Refutation(k, (rival,), (1,)))
    return Evidence.of(refutations)
