"""Assigning results to methods: grouping seeds, and choosing distinct display names."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from forgeloc.errors import ForgelocError
from forgeloc.tables.loader import Result
from forgeloc.tables.published import PublishedTable

_NAME_SEPARATOR = ", "


@dataclass(frozen=True)
class SeedGroup:
    """The results of one method on one test set under one attack, one per seed.

    Attributes:
        name: The display name of the method.
        test_set: The display name of the test set.
        aliases: The default names of further seeds, which are in directories of their own.
    """

    name: str
    test_set: str
    results: Sequence[Result]
    aliases: Sequence[str] = ()

    @property
    def cell_key(self) -> tuple[str, str, str]:
        """The method, test set and attack, which identify a row of the long table."""
        return self.name, self.test_set, self.results[0].attack_label


def _get_default_name(result: Result, paper: PublishedTable) -> str:
    """Return the paper's name for the method of `result`, or else its labels."""
    row_key = paper.find_row_key([*result.overrides, result.model_override])
    if row_key is None:
        return _NAME_SEPARATOR.join(label.removeprefix("model=") for label in result.row_labels)
    implied_labels = (row_key, result.model_override)
    extra_labels = [label for label in result.row_labels if label not in implied_labels]
    return _NAME_SEPARATOR.join([paper.rows[row_key].name, *extra_labels])


def _group_seeds(results: Sequence[Result], paper: PublishedTable) -> list[SeedGroup]:
    """Group the results that have the same images and attack and differ only in their seed."""
    groups = defaultdict(list)
    occurrence_counts: Counter[object] = Counter()
    for result in results:
        settings = tuple(item for item in result.overrides if item != result.seed_override)
        method = result.settings_sha256 or (result.row_labels, settings, result.model_override)
        key = (method, result.test_set, result.attack_label, result.image_scores.names)
        # A second result with the same seed is another method rather than another seed.
        occurrence_counts[key, result.seed_override] += 1
        groups[key, occurrence_counts[key, result.seed_override]].append(result)
    seed_groups = []
    for seeds in groups.values():
        name, *aliases = dict.fromkeys(_get_default_name(result, paper) for result in seeds)
        seed_groups.append(SeedGroup(name, seeds[0].test_set, seeds, aliases))
    return seed_groups


def _get_score_key(result: Result) -> tuple[object, ...]:
    """Return a key that is equal for two results only if all their image scores are."""
    columns = b"".join(values.tobytes() for values in result.image_scores.columns.values())
    return columns or result.directory, result.metrics.get("image_auc")


def _drop_repeated_groups(groups: Sequence[SeedGroup]) -> list[SeedGroup]:
    """Drop exact repetitions, such as the clean scores in both a sweep and its evaluation."""
    unique_groups: dict[object, SeedGroup] = {}
    for group in groups:
        scores = tuple(map(_get_score_key, group.results))
        unique_groups.setdefault((group.cell_key, scores), group)
    return list(unique_groups.values())


def _qualify_ambiguous_names(groups: Sequence[SeedGroup]) -> list[SeedGroup]:
    """Append the origin to each name that different methods have under one condition."""
    counts = Counter(group.cell_key for group in groups)
    ambiguous_names = {name for (name, _, _), count in counts.items() if count > 1}
    return [
        replace(group, name=f"{group.name} ({group.results[0].origin})")
        if group.name in ambiguous_names
        else group
        for group in groups
    ]


def _apply_display_names(
    groups: Sequence[SeedGroup], display_names: Mapping[str, str]
) -> list[SeedGroup]:
    """Replace whole method names, their comma-separated parts, and test set names."""
    names = dict.fromkeys(
        name for group in groups for name in (group.name, *group.aliases, group.test_set)
    )
    known_names = {*names, *(part for name in names for part in name.split(_NAME_SEPARATOR))}
    if unknown_names := display_names.keys() - known_names:
        raise ForgelocError(
            f"--rename {min(unknown_names)!r} matches no row or test set; "
            f"expected one of {', '.join(map(repr, names))}"
        )

    def get_display_name(name: str) -> str:
        parts = [display_names.get(part, part) for part in name.split(_NAME_SEPARATOR)]
        return display_names.get(name, _NAME_SEPARATOR.join(filter(None, parts)))

    def get_method_name(group: SeedGroup) -> str:
        renamed = (name for name in (group.name, *group.aliases) if name in display_names)
        return get_display_name(next(renamed, group.name))

    return [
        SeedGroup(get_method_name(group), get_display_name(group.test_set), group.results)
        for group in groups
    ]


def _number_duplicate_names(groups: Sequence[SeedGroup]) -> list[SeedGroup]:
    """Append a counter to each name that an earlier group has under the same condition."""
    counts: Counter[object] = Counter()
    numbered_groups = []
    for group in groups:
        counts[group.cell_key] += 1
        count = counts[group.cell_key]
        numbered_groups.append(
            replace(group, name=f"{group.name} ({count})") if count > 1 else group
        )
    return numbered_groups


def group_results(
    results: Sequence[Result], paper: PublishedTable, display_names: Mapping[str, str]
) -> list[SeedGroup]:
    """Group `results` by method, test set and attack. No two groups have the same `cell_key`.

    Raises:
        ForgelocError: A key of `display_names` matches no method or test set.
    """
    groups = _qualify_ambiguous_names(_drop_repeated_groups(_group_seeds(results, paper)))
    return _number_duplicate_names(
        _drop_repeated_groups(_apply_display_names(groups, display_names))
    )
