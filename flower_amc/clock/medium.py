"""What serves one at a time: a hop's band, or the server's processor."""

from bisect import bisect_right


class Medium:
    """Who asked first has it first. Later ones fill the gaps, so it never idles while one waits."""

    def __init__(self) -> None:
        self.edges: list[float] = []  # where each busy stretch begins and ends, in order

    def take(self, at_s: float, seconds: float) -> list[tuple[float, float]]:
        """The stretches from `at_s` on that it gives, `seconds` in all."""
        edges, given = self.edges, []
        first = following = bisect_right(edges, at_s)
        if first % 2:
            at_s, first, following = edges[first], first - 1, first + 1
        begins_s = edges[first] if first < following else at_s
        while following < len(edges) and at_s + seconds > edges[following]:
            given.append((at_s, edges[following]))
            seconds -= edges[following] - at_s
            at_s, following = edges[following + 1], following + 2
        edges[first:following] = begins_s, at_s + seconds
        return [*given, (at_s, at_s + seconds)]

    def forget_before(self, at_s: float) -> None:
        del self.edges[: bisect_right(self.edges, at_s) // 2 * 2]
