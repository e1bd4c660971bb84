from dataclasses import dataclass


@dataclass
class Belief:
    rows: dict


def weigh(group, codec, rows, given):
    return Belief(rows)
