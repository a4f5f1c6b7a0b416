"""Who won, on which link and at what cost, in a few sentences."""

from collections import Counter
from collections.abc import Collection
from operator import itemgetter
from typing import NamedTuple

from flower_amc.metrics.intervals import mean_interval
from flower_amc.settings import HOPS
from sim.reports.groups import Group, name_of
from sim.reports.table import number
from sim.reports.wording import describe_hop

_MOST_CONTESTS_TOLD = 3
_RIVALS = ("method", "scheme")
_TIME = "clock_s_to_target"


class Contest(NamedTuple):
    conditions: dict
    ranked: list[Group]  # the first has won
    key: str  # of the results
    by_validation: bool = False  # settings must not be chosen by the test frames

    def name(self, place: int) -> str:
        labels = self.ranked[place].labels
        return name_of({k: v for k, v in labels.items() if k not in self.conditions})

    @property
    def leads(self) -> list[float]:
        """Over the second, in each seed."""
        gaps = self.ranked[0].gaps_to(self.ranked[1], self.key)
        return [-gap for gap in gaps] if self.key == _TIME else gaps

    def lead(self) -> tuple[float, float | None]:
        """Their mean, and the half width of its interval."""
        return mean_interval(self.leads or [0.0])

    @property
    def is_clear(self) -> bool:
        lead, half_width = self.lead() if self.ranked[1:] else (0, None)
        return half_width is not None and lead > half_width


def _by_conditions(groups: list[Group], rivals: Collection[str]) -> dict[str, Contest]:
    alike: dict[str, Contest] = {}
    for group in groups:
        conditions = {key: value for key, value in group.labels.items() if key not in rivals}
        alike.setdefault(repr(conditions), Contest(conditions, [], "accuracy")).ranked.append(group)
    return alike


def contests_of(groups: list[Group]) -> list[Contest]:
    """Methods under the same conditions; of a single method, all its settings."""
    if of_settings := len({group.labels["method"] for group in groups}) == 1:
        alike = _by_conditions(groups, groups[0].labels)
    elif len(alike := _by_conditions(groups, _RIVALS)) == len(groups):  # each case has one method
        alike = _by_conditions(groups, (*_RIVALS, "case"))
    contests = []
    for conditions, members, *_ in alike.values():
        if len(members) == 1 < len(groups):  # it had no rival
            continue
        if timed := [group for group in members if group.of_all_seeds(_TIME)]:
            ranked = sorted(timed, key=lambda group: group.mean(lambda r: r[_TIME]) or 0)
            contests.append(Contest(conditions, ranked, _TIME))
        else:
            score = itemgetter("validation_accuracy" if of_settings else "accuracy")
            ranked = sorted(members, key=lambda group: -(group.mean(score) or 0))
            contests.append(Contest(conditions, ranked, "accuracy", of_settings))
    return contests


def link_of(group: Group) -> str:
    hops, used = group.first.settings.hops, group.first.result["link"]
    return "; ".join(f"{hop} {describe_hop(hops[hop])}" for hop in HOPS if used[hop]["values"])


def _told(contest: Contest, has_rivals: bool) -> str:
    first, in_time = contest.ranked[0], contest.key == _TIME
    figure = first.mean(lambda result: result[contest.key])
    if in_time:
        text = f"reaches {first.first.settings.target_accuracy:g} % in {number(figure, '.3g')} s"
    else:
        text = f"scores {number(figure)} % on the test frames"
    is_first = f"is first{' on the validation frames' * contest.by_validation}: it "
    text = f"{contest.name(0)} {is_first * has_rivals}{text}."
    if contest.ranked[1:]:
        lead, half_width = contest.lead()
        form, unit = (".3g", "s") if in_time else (".1f", "points")
        text += f" It {'trails' if lead < 0 else 'leads'} {contest.name(1)}"
        text += f" by {number(abs(lead), form)} {unit}"
        if half_width is None:
            text += ", on one seed, which gives no interval."
        else:
            where = "beyond" if abs(lead) > half_width else "a tie: that is within"
            width = "two seeds" if len(contest.leads) == 2 else f"±{number(half_width, form)}"
            text += f", {where} the 95 % interval of {width}."
    if link := link_of(first):
        costs = (number(first.total(cost), ".3g") for cost in ("values", "seconds"))
        text += (
            " Its whole training sent {} values in {} s of airtime".format(*costs) + f" ({link})."
        )
    return f"[{name_of(contest.conditions)}] {text}" if contest.conditions else text


def headline(groups: list[Group]) -> list[str]:
    contests = contests_of(groups) if groups else []
    if len(contests) <= _MOST_CONTESTS_TOLD:
        return [_told(contest, len(groups) > len(contests)) for contest in contests]
    wins = Counter(contest.name(0) for contest in contests)
    clear = Counter(contest.name(0) for contest in contests if contest.is_clear)
    tally = [
        f"{name} in {n} ({clear[name]} beyond the 95 % interval)" for name, n in wins.most_common()
    ]
    return [
        f"Of {len(contests)} conditions, first is {'; '.join(tally)}.",
        _told(contests[0], True),
    ]


def described(groups: list[Group]) -> str:
    """The model, the data and the clients. What varies is given once for each of its values."""

    def each(key: str) -> str:
        values = list(dict.fromkeys(str(group.settings.get(key)) for group in groups))
        if all(isinstance(group.settings.get(key), int | float) for group in groups):
            values.sort(key=float)
        elif len(values) > 3:
            return f"{len(values)} kinds"
        names = [value.replace("\\", "/").rpartition("/")[2].rstrip("']") for value in values]
        return " or ".join(names) if len(names) < 4 else f"{names[0]} to {names[-1]}"

    classes = list(
        dict.fromkeys(name for group in groups for name in group.first.result["classes"])
    )
    named = ", ".join(classes) if len(classes) <= 8 else f"{len(classes)} classes"
    source = "generated" if each("data.source") == "synthetic" else each("data.source")
    at = "" if "None" in each("data.snr-db") else f" at {each('data.snr-db')} dB"
    return (
        f"Model: {each('model.name')}, width {each('model.width')}. Frames: {source}, {named}{at}. "
        f"Clients: {each('clients')}, {each('data.partition')}."
    )
