"""Maps the contents of an index to the files and manifest of format 1, and back. See docs/format.md."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from lpmt_plugin._util.arrays import Array, frozen
from lpmt_plugin.ann.beam import SearchGraph
from lpmt_plugin.errors import damaged
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.manifold.graph import Graph, Measurements, graph_layout
from lpmt_plugin.manifold.scoring import Members
from lpmt_plugin.model.collection import Collection, Skipped
from lpmt_plugin.model.contents import Contents, Learned, Source
from lpmt_plugin.model.id_table import open_ids
from lpmt_plugin.model.space import Space
from lpmt_plugin.settings import BuildSettings, QuerySettings
from lpmt_plugin.storage.manifest import Manifest
from lpmt_plugin.storage.reading import Generation, read_current
from lpmt_plugin.storage.writing import Writer
from lpmt_plugin.store import checked_metric

_ILIA_PREFIX = "ilia_"


def describe(contents: Contents) -> Manifest:
    """The manifest's account of the contents."""
    collection, learned = contents.collection, contents.learned
    return {
        "rows": len(collection),
        "nodes": len(collection.vectors),
        "skipped": collection.skipped._asdict(),
        "id_type": collection.ids.kind,
        "source_dimension": collection.space.dimension,
        "indexed_dimension": contents.graph.vectors.shape[1],
        "space": collection.space.describe(),
        "build_settings": asdict(contents.settings),
        "query_settings": asdict(contents.query_settings),
        "measurements": asdict(contents.measurements),
        "routes": {"entry": contents.search_graph.entry, "effort": contents.search_graph.beam_width},
        "transform": learned
        and {"kind": "ilia", "labels_digest": learned.labels_digest, **learned.encoder.describe()},
        "source": {"fingerprint": contents.source.fingerprint, "options": dict(contents.source.options)},
    }


def summary(manifest: Manifest) -> dict[str, Any]:
    """What ``lpmt info`` and the server say of an index."""
    return {
        **{
            name: manifest[name] for name in ("format", "generation", "created", "rows", "skipped", "id_type")
        },
        "distinct_vectors": manifest["nodes"],
        "dimension": manifest["source_dimension"],
        "metric": manifest["space"]["metric"],
        "ilia": manifest["transform"] is not None,
        "bytes": sum(file["bytes"] for file in manifest["files"].values()),
        **{name: manifest[name] for name in ("build_settings", "query_settings")},
    }


def publish(contents: Contents, writer: Writer) -> int:
    """Write the contents as the next generation, and return its number."""
    collection = contents.collection
    arrays = {
        **contents.graph._asdict(),
        **collection.members._asdict(),
        **collection.ids.arrays(),
        "route_offsets": contents.search_graph.offsets,
        "route_targets": contents.search_graph.targets,
        "row_hashes": collection.row_hashes,
        "centre": collection.space.centre,
    }
    if learned := contents.learned:
        arrays["source_vectors"] = collection.vectors
        arrays.update({_ILIA_PREFIX + name: array for name, array in learned.encoder.arrays().items()})
    return writer.publish(describe(contents), arrays)


def load(path: Path, verify: bool = False) -> tuple[Contents, Manifest]:
    """Open the current generation. ``verify`` checks every byte; otherwise large arrays are only mapped."""

    def read(generation: Generation) -> tuple[Contents, Manifest]:
        if verify:
            generation.verify()
        try:
            return _contents(generation), generation.manifest
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise damaged(f"its manifest does not describe its files ({error!r})") from error

    return read_current(path, read)


def _contents(generation: Generation) -> Contents:
    manifest, arrays = generation.manifest, generation.arrays()
    settings = BuildSettings(**manifest["build_settings"])
    _check_layout(manifest, arrays, settings)
    graph = Graph(*(arrays[name] for name in Graph._fields))
    described = manifest["space"]
    collection = Collection(
        Space(
            checked_metric(described["metric"]),
            described["convention"],
            arrays["centre"],
            float(described["scale"]),
        ),
        open_ids(manifest["id_type"], arrays),
        arrays["row_hashes"],
        Members(*(arrays[name] for name in Members._fields)),
        arrays["source_vectors"] if manifest["transform"] else graph.vectors,
        Skipped(**manifest["skipped"]),
    )
    return Contents(
        collection,
        graph,
        Measurements(**manifest["measurements"]),
        settings,
        QuerySettings(**manifest["query_settings"]),
        SearchGraph(
            arrays["route_offsets"],
            arrays["route_targets"],
            int(manifest["routes"]["entry"]),
            int(manifest["routes"]["effort"]),
        ),
        _learned(generation, arrays) if manifest["transform"] else None,
        Source(**manifest["source"]),
    )


def _learned(generation: Generation, arrays: Mapping[str, Array]) -> Learned:
    transform = generation.manifest["transform"]
    own = {
        name.removeprefix(_ILIA_PREFIX): frozen(array)
        for name, array in arrays.items()
        if name.startswith(_ILIA_PREFIX)
    }
    encoder = SearchEncoder.restore(transform, own)
    if encoder.dimension != generation.manifest["indexed_dimension"]:
        raise damaged("the ILIA model does not give vectors of the indexed dimension")
    return Learned(encoder, transform["labels_digest"])


def _check_layout(manifest: Manifest, arrays: Mapping[str, Array], settings: BuildSettings) -> None:
    """Kernels check the node numbers that they read, but rely on these shapes and types."""
    rows, nodes, dimension = manifest["rows"], manifest["nodes"], manifest["source_dimension"]
    indexed = manifest["indexed_dimension"] if manifest["transform"] else dimension
    layout: dict[str, tuple[tuple[int, ...], Any]] = {
        **graph_layout(nodes, indexed, len(arrays["whitening_axes"]), len(arrays["link_targets"]), settings),
        "route_offsets": ((nodes + 1 if manifest["routes"]["effort"] else 0,), np.int64),
        "route_targets": ((len(arrays["route_targets"]),), np.uint32),
        "row_nodes": ((rows,), np.uint32),
        "node_offsets": ((nodes + 1,), np.uint32),
        "node_rows": ((rows,), np.uint32),
        "row_hashes": ((rows,), np.uint64),
        "centre": ((dimension,), np.float64),
    }
    if min(manifest["routes"].values()) < 0:
        raise damaged("its manifest gives a negative number for the routes")
    if manifest["id_type"] == "utf8":
        layout.update(ids=((len(arrays["ids"]),), np.uint8), id_offsets=((rows + 1,), np.int64))
    else:
        layout["ids"] = ((rows,), {"int64": np.int64, "uint64": np.uint64}[manifest["id_type"]])
    if manifest["transform"]:
        layout["source_vectors"] = ((nodes, dimension), np.float32)
    for name, (shape, dtype) in layout.items():
        if arrays[name].shape != shape or arrays[name].dtype != dtype:
            raise damaged(
                f"{name}.npy is {arrays[name].dtype} {arrays[name].shape}, not {np.dtype(dtype)} {shape}"
            )
