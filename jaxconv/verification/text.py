"""The text that models are measured on when the user gives none."""

DEFAULT_TEXT = """\
The harbour town grew up around a single stone pier. For two hundred years its people lived by \
fishing, and when the herring moved north they turned to building boats for those who could still \
follow them. Today the old workshops hold a school, a library and a small museum, where visitors \
can see how a hull was shaped from oak planks softened with steam.

Question: Why does ice float on water?
Answer: Most substances shrink when they freeze, but water expands by about 9 percent, because its \
molecules settle into an open lattice. Ice is therefore less dense than the liquid around it.

def median(values):
    \"\"\"Return the middle value of a list of numbers.\"\"\"
    if not values:
        raise ValueError("the list is empty")
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2 == 1:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2

A train leaves at 9:15 and covers 180 kilometres at an average of 90 kilometres an hour, so the \
journey takes 2 hours and it arrives at 11:15.
"""
