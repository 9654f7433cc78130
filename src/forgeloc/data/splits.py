"""Source-disjoint splits: no source image occurs in two splits, as host or as donor.

Source images are the nodes of a graph. Each forgery is an edge from its host to its donor, or a
self-loop if it has one source. A split can contain a forgery only if it contains both endpoints,
so splitting is a graph partitioning problem in which the cut edges are discarded.
"""

import hashlib
import heapq
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from forgeloc.data.fingerprints import Edge, assign_source_indices, label_components
from forgeloc.data.sample import Problem, Sample

log = logging.getLogger(__name__)

SPLIT_NAMES = ("train", "val", "test")
UNUSED = "unused"
DEFAULT_PROPORTIONS = (70, 10, 20)
_MAX_START_NODES = 12


class _Subgraph(NamedTuple):
    """Candidate nodes for a split; `cost` is the number of cut edges plus surplus edges."""

    cost: int
    nodes: set[int]


def _grow_subgraph(
    neighbours: Mapping[int, list[int]], start_node: int, target_edge_count: int
) -> _Subgraph:
    """Greedily grow a connected subgraph until it has `target_edge_count` internal edges."""

    def count_degree(node: int) -> int:
        return sum(neighbour != node for neighbour in neighbours[node])

    # The change in the number of cut edges that adding each node would cause.
    cut_deltas = {start_node: count_degree(start_node)}
    frontier = [(cut_deltas[start_node], start_node)]
    nodes: set[int] = set()
    internal_edge_count = 0
    cut_edge_count = 0
    while frontier and internal_edge_count < target_edge_count:
        cut_delta, node = heapq.heappop(frontier)
        if node in nodes or cut_delta != cut_deltas[node]:
            continue
        nodes.add(node)
        cut_edge_count += cut_delta
        for neighbour in neighbours[node]:
            if neighbour in nodes:
                internal_edge_count += 1
                continue
            if neighbour not in cut_deltas:
                cut_deltas[neighbour] = count_degree(neighbour)
            cut_deltas[neighbour] -= 2
            heapq.heappush(frontier, (cut_deltas[neighbour], neighbour))
    return _Subgraph(cut_edge_count + internal_edge_count - target_edge_count, nodes)


def _group_edges_by_component(edges: Sequence[Edge]) -> list[list[Edge]]:
    """Return the edges of each connected component, in order of first occurrence."""
    labels = label_components(max(map(max, edges)) + 1, edges)
    components = defaultdict(list)
    for edge in edges:
        components[labels[edge[0]]].append(edge)
    return list(components.values())


def _propose_subgraphs(components: list[list[Edge]], target_edge_count: int) -> list[_Subgraph]:
    """Return parts of the largest component and the whole smallest one, by increasing cost."""
    neighbours = defaultdict(list)
    for host, donor in max(components, key=len):
        neighbours[host].append(donor)
        if donor != host:
            neighbours[donor].append(host)
    subgraphs = [
        _grow_subgraph(neighbours, start_node, target_edge_count)
        for start_node in list(neighbours)[:_MAX_START_NODES]
    ]
    smallest_component = min(components, key=len)
    nodes = {node for edge in smallest_component for node in edge}
    subgraphs.append(_Subgraph(len(smallest_component) - target_edge_count, nodes))
    return sorted(subgraphs, key=lambda subgraph: subgraph.cost)


def select_partition_nodes(
    edges: Sequence[Edge], target_edge_count: int, min_remaining_edges: int
) -> set[int]:
    """Select nodes whose induced subgraph has about `target_edge_count` edges, with a small cut.

    Whole connected components are selected first, because they cut no edge.

    Args:
        edges: One (host, donor) pair of node indices per forgery. The order breaks ties.
        target_edge_count: Number of forgeries that the split should contain.
        min_remaining_edges: Number of edges that must have no selected endpoint.
    """
    if not edges or not target_edge_count:
        return set()
    selected_nodes: set[int] = set()
    oversized_components = []
    missing_edge_count = target_edge_count
    for component in _group_edges_by_component(edges):
        if len(component) <= missing_edge_count:
            selected_nodes.update(*component)
            missing_edge_count -= len(component)
        else:
            oversized_components.append(component)
    if missing_edge_count and oversized_components:
        for subgraph in _propose_subgraphs(oversized_components, missing_edge_count):
            nodes = selected_nodes | subgraph.nodes
            if sum(nodes.isdisjoint(edge) for edge in edges) >= min_remaining_edges:
                return nodes
    return selected_nodes


def _compute_quotas(total_count: int, proportions: Mapping[str, float]) -> dict[str, int]:
    """Divide `total_count` proportionally; if it is small, the priority is train, test, val."""
    quotas = {}
    remaining_count = total_count
    min_train_count = 1 if proportions["train"] else 0
    for split in ("test", "val"):
        proportional_count = round(total_count * proportions[split] / sum(proportions.values()))
        target_count = max(1, proportional_count) if proportions[split] else 0
        quotas[split] = max(0, min(target_count, remaining_count - min_train_count))
        remaining_count -= quotas[split]
    return quotas | {"train": remaining_count}


def _partition_sources(edges: list[Edge], quotas: Mapping[str, int]) -> dict[int, str]:
    """Map each node to a split, so that each split has about its quota of internal edges."""
    source_splits = {node: "train" for edge in edges for node in edge}
    for split, later_splits in (("test", ["val", "train"]), ("val", ["train"])):
        min_remaining_edges = sum(quotas[later_split] > 0 for later_split in later_splits)
        nodes = select_partition_nodes(edges, quotas[split], min_remaining_edges)
        source_splits |= dict.fromkeys(nodes, split)
        edges = [edge for edge in edges if nodes.isdisjoint(edge)]
    return source_splits


def _count_internal_edges(edges: list[Edge], source_splits: Mapping[int, str]) -> Counter[str]:
    """Count, per split, the edges that have both endpoints in it."""
    return Counter(
        source_splits[host] for host, donor in edges if source_splits[host] == source_splits[donor]
    )


def _assign_forgery_sources(
    edges: list[Edge], sizes: Mapping[str, float], *, exact: bool
) -> tuple[dict[int, str], dict[str, int] | None]:
    """Return the split of each node, and the exact counts if they are requested and feasible."""
    if exact:
        counts = {split: int(size) for split, size in sizes.items()}
        source_splits = _partition_sources(edges, counts)
        if _count_internal_edges(edges, source_splits) >= Counter(counts):
            return source_splits, counts
        log.info(
            "%d forgeries cannot fill the counts %s; splitting them in proportion",
            len(edges),
            "/".join(map(str, counts.values())),
        )
    return _partition_sources(edges, _compute_quotas(len(edges), sizes)), None


def _assign_authentic_sources(
    edges: list[Edge], source_splits: Mapping[int, str], sizes: Mapping[str, float]
) -> dict[int, str]:
    """Assign the sources that no forgery uses so that the authentic images follow `sizes`."""
    image_counts = Counter(source_splits.get(host) for host, _ in edges)
    requested_splits = [split for split, size in sizes.items() if size]
    assignments = {}
    for source, image_count in Counter(node for edge in edges for node in set(edge)).items():
        if source not in source_splits:
            split = min(requested_splits, key=lambda name: image_counts[name] / sizes[name])
            assignments[source] = split
            image_counts[split] += image_count
    return assignments


def _assign_samples(
    sample_edges: Sequence[tuple[Sample, Edge]],
    source_splits: Mapping[int, str],
    max_forgery_counts: Mapping[str, int] | None,
) -> list[Sample]:
    """Give each sample the split of its sources; cut edges and surplus forgeries are unused."""
    samples = []
    forgery_counts = Counter[str]()
    cut_count = 0
    surplus_count = 0
    for sample, (host, donor) in sample_edges:
        split = source_splits[host]
        if split != source_splits[donor]:
            split = UNUSED
            cut_count += 1
        elif max_forgery_counts and sample.is_forged:
            forgery_counts[split] += 1
            if forgery_counts[split] > max_forgery_counts[split]:
                split = UNUSED
                surplus_count += 1
        samples.append(replace(sample, split=split))
    if cut_count:
        log.info("Excluded %d forgeries whose host and donor are in different splits", cut_count)
    if surplus_count:
        log.info("Excluded %d forgeries in excess of the requested counts", surplus_count)
    return samples


def draw_split(
    samples: Sequence[Sample], sizes: Sequence[float], *, exact: bool = False, seed: int = 0
) -> list[Sample]:
    """Assign each sample to a split, so that no source image occurs in two splits.

    The result does not depend on the order of `samples` or on the machine.

    Args:
        samples: Samples with unique names.
        sizes: Proportions of train, val and test.
        exact: Treat `sizes` as numbers of forgeries, unless there are too few forgeries.
        seed: Seed of the shuffle.

    Returns:
        The samples sorted by name, with `split` set to one of `SPLIT_NAMES` or to `UNUSED`.
    """
    split_sizes = dict(zip(SPLIT_NAMES, sizes, strict=True))
    shuffled = sorted(
        samples, key=lambda sample: hashlib.sha256(ascii((seed, sample.name)).encode()).digest()
    )
    sample_edges = list(zip(shuffled, assign_source_indices(shuffled), strict=True))
    forged_edges = [edge for sample, edge in sample_edges if sample.is_forged]
    authentic_edges = [edge for sample, edge in sample_edges if not sample.is_forged]

    source_splits, exact_counts = _assign_forgery_sources(forged_edges, split_sizes, exact=exact)
    source_splits |= _assign_authentic_sources(authentic_edges, source_splits, split_sizes)
    assigned_samples = _assign_samples(sample_edges, source_splits, exact_counts)

    edge_counts = _count_internal_edges(forged_edges, source_splits)
    empty_splits = [split for split, size in split_sizes.items() if size and not edge_counts[split]]
    if forged_edges and empty_splits:
        log.warning(
            "No forgery is left for %s: there are too few forgeries with disjoint source images",
            " or ".join(empty_splits),
        )
    return sorted(assigned_samples, key=lambda sample: sample.name)


def remove_split_leaks(samples: Sequence[Sample]) -> tuple[list[Sample], list[Problem]]:
    """Make a predefined split source-disjoint, with the priority test, val, train.

    Returns:
        The samples in their input order, with `split` set to `UNUSED` where a source image also
        occurs in a split of higher priority, and one `split_leak` problem per such sample.
    """
    source_pairs = assign_source_indices(samples)
    sample_by_source: dict[int, Sample] = {}
    disjoint_samples = list(samples)
    problems = []
    for split in reversed(SPLIT_NAMES):
        for index, sample in enumerate(samples):
            if sample.split != split:
                continue
            related = [sample_by_source.get(source, sample) for source in source_pairs[index]]
            if conflict := next((other for other in related if other.split != split), None):
                message = (
                    f"in {split}, but has a source image in common with {conflict.name} "
                    f"in {conflict.split}"
                )
                problems.append(Problem(sample.image, "split_leak", message))
                disjoint_samples[index] = replace(sample, split=UNUSED)
            else:
                sample_by_source |= dict.fromkeys(source_pairs[index], sample)
    return disjoint_samples, problems


def describe_split(samples: Sequence[Sample]) -> str:
    """Return the numbers of forged and authentic samples per split as one line of text."""
    counts = Counter((sample.split, sample.is_forged) for sample in samples)
    return "; ".join(
        f"{split} {counts[split, True]} forged + {counts[split, False]} authentic"
        for split in (*SPLIT_NAMES, UNUSED)
    )
