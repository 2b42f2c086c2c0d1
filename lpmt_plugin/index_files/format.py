"""Maps the contents of an index to a manifest and arrays, and back. docs/format.md describes each format."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lpmt_plugin.ann.beam import MISSING, SearchGraph
from lpmt_plugin.ann.codes import Codec, stored_layout
from lpmt_plugin.contents.collection import Collection, Skipped
from lpmt_plugin.contents.contents import Contents, Integrity, LabelColumn, Learned, Source
from lpmt_plugin.contents.delta import Delta
from lpmt_plugin.contents.id_table import open_ids, packed_ids
from lpmt_plugin.contents.judgements import Judgements
from lpmt_plugin.contents.keywords import Keywords
from lpmt_plugin.contents.postings import Postings
from lpmt_plugin.contents.space import Space
from lpmt_plugin.errors import IndexFileError, IndexUnavailableError, damaged
from lpmt_plugin.graph.base_graph import Graph, Measurements, graph_layout
from lpmt_plugin.graph.live_graph import DeltaGraph
from lpmt_plugin.graph.members import Members
from lpmt_plugin.graph.near_copies import NearCopies
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.index_files import judgement_format
from lpmt_plugin.index_files.location import Location, Writer
from lpmt_plugin.index_files.manifest import Files, Layout, Manifest, check_layout
from lpmt_plugin.index_files.reading import read_current
from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.settings import BuildSettings, QuerySettings
from lpmt_plugin.store import checked_metric

_ILIA_PREFIX, _DELTA_PREFIX = "ilia_", "delta_"
_NEAR_COPY_PREFIX = "near_copy_"
_KEYWORD_PREFIX = "keyword_"

_MERGED_ONLY = ("whitening_mean", "spreads")
"""The arrays that the "walk" ranking has no use for, and so does not store."""


def describe(contents: Contents) -> Manifest:
    """The manifest's account of the contents. ``rows`` and ``nodes`` are those of the base."""
    collection, learned, delta = contents.collection, contents.learned, contents.delta
    merged_rows = np.flatnonzero(collection.near_copies.row_slots != MISSING)
    families = np.unique(collection.members.row_nodes[merged_rows])
    return {
        "rows": len(collection),
        "nodes": len(collection.vectors),
        "near_copies": {"vectors": len(collection.near_copies.vectors), "nodes": len(families)},
        "delta": {"rows": len(delta.ids), "nodes": len(delta.vectors), "deleted": len(delta.deleted)},
        "codec": contents.settings.codec,
        "skipped": collection.skipped._asdict(),
        "id_type": collection.ids.kind,
        "source_dimension": collection.space.dimension,
        "indexed_dimension": len(contents.graph.whitening_mean),
        "space": collection.space.describe(),
        "build_settings": asdict(contents.settings),
        "query_settings": asdict(contents.query_settings),
        "measurements": asdict(contents.measurements),
        "routes": {
            "entry": int(contents.search_graph.entries[0, 0]),
            "effort": contents.search_graph.beam_width,
        },
        "transform": learned
        and {
            "kind": "ilia",
            "labels_digest": learned.labels_digest,
            "parameters": dict(learned.parameters),
            "label_column": learned.label_column and learned.label_column._asdict(),
            **learned.encoder.model.describe(),
        },
        "keywords": contents.keywords
        and {"columns": list(contents.keywords.columns), "samples": list(contents.text_samples().items())},
        "judgements": contents.judgements and judgement_format.describe(contents.judgements),
        "source": {"fingerprint": contents.source.version, "options": dict(contents.source.options)},
    }


def summary(manifest: Manifest) -> dict[str, Any]:
    """What ``lpmt info`` and the server say of an index."""
    merged_away = manifest["near_copies"]["vectors"] - manifest["near_copies"]["nodes"]
    delta = manifest["delta"]
    sizes = {name: file["bytes"] for name, file in manifest["files"].items()}
    settings = BuildSettings(**manifest["build_settings"])
    return {
        **{name: manifest[name] for name in ("format", "generation", "created")},
        "rows": manifest["rows"] + delta["rows"] - delta["deleted"],
        "delta": {
            "rows": delta["rows"],
            "deleted": delta["deleted"],
            "bytes": sum(size for name, size in sizes.items() if name.startswith(_DELTA_PREFIX)),
        },
        **{name: manifest[name] for name in ("skipped", "id_type")},
        "distinct_vectors": manifest["nodes"] + delta["nodes"] + merged_away,
        "dimension": manifest["source_dimension"],
        "metric": manifest["space"]["metric"],
        "ranking": settings.ranking,
        "better_ranking": None if settings.rebuilt() == settings else BuildSettings.ranking,
        "codec": manifest["codec"],
        "ilia": manifest["transform"] is not None,
        "text_columns": manifest["keywords"] and manifest["keywords"]["columns"],
        "judged_queries": manifest["judgements"]["queries"] if manifest["judgements"] else 0,
        "bytes": sum(sizes.values()),
        **{name: manifest[name] for name in ("build_settings", "query_settings")},
    }


def flatten(contents: Contents) -> tuple[Manifest, dict[str, Array]]:
    """The description and the arrays from which ``restore`` makes the contents again."""
    # Whatever is written gets a fresh checksum, which would hide damage for good.
    contents.integrity.verify()
    collection = contents.collection
    delta = contents.delta
    arrays = {
        **contents.graph._asdict(),
        **collection.members._asdict(),
        **collection.ids.arrays(),
        "route_offsets": contents.search_graph.offsets,
        "route_targets": contents.search_graph.targets,
        "row_hashes": collection.row_hashes,
        "centre": collection.space.centre,
    }
    if len(contents.search_graph.centres):
        arrays["route_entries"] = contents.search_graph.entries
        arrays["route_centres"] = contents.search_graph.centres
    if len(collection.near_copies.row_slots):
        arrays |= {
            _NEAR_COPY_PREFIX + name: array for name, array in collection.near_copies._asdict().items()
        }
    centres = {"codec_centre": contents.graph_codec.centre}
    centres |= {"source_codec_centre": collection.codec.centre} if contents.learned else {}
    arrays |= {name: centre for name, centre in centres.items() if centre is not None}
    if contents.settings.ranking == "walk":
        arrays = {name: array for name, array in arrays.items() if name not in _MERGED_ONLY}
    added = {**delta.graph._asdict(), **packed_ids(delta.ids).arrays()}
    added |= {"row_nodes": delta.row_nodes, "deleted": delta.deleted}
    if learned := contents.learned:
        arrays["source_vectors"] = collection.vectors
        added["source_vectors"] = delta.vectors
        arrays |= {_ILIA_PREFIX + name: array for name, array in learned.encoder.arrays().items()}
    if keywords := contents.keywords:
        base, *segments = keywords.segments
        arrays |= {_KEYWORD_PREFIX + name: array for name, array in base._asdict().items()}
        added |= {
            _KEYWORD_PREFIX + name: array for name, array in Postings.joined(segments)._asdict().items()
        }
    if contents.judgements:
        arrays |= judgement_format.flatten(contents.judgements)
    if len(delta):
        arrays |= {_DELTA_PREFIX + name: array for name, array in added.items()}
    return describe(contents), arrays


def publish(contents: Contents, writer: Writer, unchanged: Files | None = None) -> int:
    """Write the next generation, and return its number.

    The ``unchanged`` files of an earlier generation are shared, not copied, but for those of its delta.
    """
    description, arrays = flatten(contents)
    shared = {name: file for name, file in (unchanged or {}).items() if not name.startswith(_DELTA_PREFIX)}
    return writer.publish(
        description, {name: arrays[name] for name in arrays if f"{name}.npy" not in shared}, shared
    )


def load(location: Location, verify: bool = False) -> tuple[Contents, Manifest]:
    """Open the current generation. Every byte is checked: in the background if it is large, unless ``verify``."""

    def read(manifest: Manifest, arrays: Mapping[str, Array], checks: Integrity) -> tuple[Contents, Manifest]:
        return replace(restore(manifest, arrays), integrity=checks), manifest

    return read_current(location, read, verify)


def load_model(location: Location) -> tuple[Learned, Space]:
    """The ILIA model and the space of its inputs. No other file is read, so the others may be damaged."""

    def read(manifest: Manifest, arrays: Mapping[str, Array], _: Integrity) -> tuple[Learned, Space]:
        return _learned(manifest, _prefixed(arrays, _ILIA_PREFIX), Codec()), _space(manifest, arrays)

    return read_current(location, read, True, lambda name: is_model_file(name) or name == "centre.npy")


def load_judgements(location: Location) -> tuple[Judgements, Space]:
    """The judged queries, and the space of the index's rows. No other file is read, so the others may be damaged."""

    def read(manifest: Manifest, arrays: Mapping[str, Array], _: Integrity) -> tuple[Judgements, Space]:
        return _judgements(manifest, arrays), _space(manifest, arrays)

    return read_current(location, read, True, lambda name: is_judgement_file(name) or name == "centre.npy")


def is_judgement_file(name: str) -> bool:
    return name.startswith(judgement_format.PREFIX)


def is_model_file(name: str) -> bool:
    return name.startswith(_ILIA_PREFIX)


def is_keyword_file(name: str) -> bool:
    return name.startswith(_KEYWORD_PREFIX)


def unverified_row_hashes(location: Location, manifest: Manifest) -> Array:
    """What is left of the base's row hashes. Damage can make one match no vector, but not a wrong one."""
    name = "row_hashes.npy"
    try:
        with location.local_files({name: manifest["files"][name]}) as paths:
            return np.fromfile(paths[name], np.uint64)[-manifest["rows"] :]
    except IndexUnavailableError:
        raise
    except (OSError, IndexFileError):
        return np.empty(0, np.uint64)


def restore(manifest: Manifest, arrays: Mapping[str, Array]) -> Contents:
    """The contents that ``flatten`` took apart."""
    arrays = {name: frozen(array) for name, array in arrays.items()}
    settings = BuildSettings(**manifest["build_settings"])
    if manifest["codec"] != settings.codec:
        raise damaged(f"its manifest names the unknown codec {manifest['codec']!r}")
    layout = _base_layout(manifest, arrays, settings)
    if settings.ranking == "walk":
        arrays |= {name: frozen(np.zeros(*layout[name])) for name in _MERGED_ONLY}
    check_layout(arrays, layout)
    graph = Graph(*(arrays[name] for name in Graph._fields))
    lossy, routes = settings.codec != "float32", manifest["routes"]
    codec = Codec(arrays["codec_centre"] if lossy else None)
    near_copies = _prefixed(arrays, _NEAR_COPY_PREFIX)
    collection = Collection(
        _space(manifest, arrays),
        open_ids(manifest["id_type"], arrays),
        arrays["row_hashes"],
        Members(*(arrays[name] for name in Members._fields)),
        arrays["source_vectors"] if manifest["transform"] else graph.vectors,
        Skipped(**manifest["skipped"]),
        Codec(arrays["source_codec_centre"]) if lossy and manifest["transform"] else codec,
        NearCopies(**near_copies) if near_copies else NearCopies.none(graph.vectors),
    )
    return Contents(
        collection,
        graph,
        Measurements(**manifest["measurements"]),
        settings,
        QuerySettings(**manifest["query_settings"]),
        SearchGraph.joined(
            arrays["route_offsets"],
            arrays["route_targets"],
            arrays.get("route_entries", np.array([[int(routes["entry"]), int(routes["effort"])]])),
            arrays.get("route_centres", graph.vectors[:0]),
        ),
        _learned(manifest, _prefixed(arrays, _ILIA_PREFIX), codec) if manifest["transform"] else None,
        Source(manifest["source"]["fingerprint"], manifest["source"]["options"]),
        _delta(manifest, _prefixed(arrays, _DELTA_PREFIX), collection, graph),
        keywords=manifest["keywords"] and _keywords(manifest, arrays),
        judgements=manifest["judgements"] and _judgements(manifest, arrays),
    )


def _judgements(manifest: Manifest, arrays: Mapping[str, Array]) -> Judgements:
    own = _prefixed(arrays, judgement_format.PREFIX)
    return judgement_format.restore(manifest["judgements"], own, manifest["source_dimension"])


def _keywords(manifest: Manifest, arrays: Mapping[str, Array]) -> Keywords:
    def segment(prefix: str, rows: int) -> Postings:
        own = _prefixed(arrays, prefix)
        check_layout(own, Postings.layout(len(own["terms"]), len(own["rows"]), rows), prefix)
        return Postings(**own)

    segments = [segment(_KEYWORD_PREFIX, manifest["rows"])]
    if added := manifest["delta"]["rows"]:
        segments.append(segment(_DELTA_PREFIX + _KEYWORD_PREFIX, added))
    described = manifest["keywords"]
    return Keywords(tuple(described["columns"]), tuple(segments), dict(described["samples"]))


def _space(manifest: Manifest, arrays: Mapping[str, Array]) -> Space:
    described = manifest["space"]
    metric = checked_metric(described["metric"])
    return Space(metric, described["convention"], arrays["centre"], float(described["scale"]))


def _prefixed(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _delta(manifest: Manifest, arrays: Mapping[str, Array], collection: Collection, base: Graph) -> Delta:
    sizes, empty = manifest["delta"], Delta.empty(collection, base)
    if not any(sizes.values()):
        return empty
    like = empty.graph._asdict() | ({"source_vectors": empty.vectors} if manifest["transform"] else {})
    layout: Layout = {name: ((sizes["nodes"], array.shape[1]), array.dtype) for name, array in like.items()}
    layout |= {"row_nodes": ((sizes["rows"],), np.uint32), "deleted": ((sizes["deleted"],), np.uint32)}
    check_layout(arrays, layout | _id_layout(manifest["id_type"], arrays, sizes["rows"]), _DELTA_PREFIX)
    graph = DeltaGraph(*(arrays[name] for name in DeltaGraph._fields))
    ids = open_ids(manifest["id_type"], arrays).take(np.arange(sizes["rows"]))
    return Delta.of(
        graph, arrays.get("source_vectors", graph.vectors), ids, arrays["row_nodes"], arrays["deleted"]
    )


def _learned(manifest: Manifest, arrays: Mapping[str, Array], codec: Codec) -> Learned:
    transform = manifest["transform"]
    encoder = SearchEncoder.restore(transform, arrays)
    if encoder.dimension != manifest["indexed_dimension"]:
        raise damaged("the ILIA model does not give vectors of the indexed dimension")
    return Learned(
        encoder, transform["labels_digest"], ilia_parameters(manifest), codec, label_column(manifest)
    )


def ilia_parameters(manifest: Manifest) -> Mapping[str, Any]:
    """Those that the model was fitted with. Format 1 did not record them, but its model shows the kernel."""
    kernel = manifest["transform"]["kernel"]
    return manifest["transform"].get("parameters", {} if kernel == "rbf" else {"kernel": kernel})


def label_column(manifest: Manifest) -> LabelColumn | None:
    """Where the ILIA model's labels came from, if that was a column of the store and the job recorded it."""
    column = manifest["transform"].get("label_column")
    return LabelColumn(**column) if column else None


def _id_layout(kind: str, arrays: Mapping[str, Array], rows: int) -> Layout:
    if kind == "utf8":
        return {"ids": ((len(arrays["ids"]),), np.uint8), "id_offsets": ((rows + 1,), np.int64)}
    return {"ids": ((rows,), {"int64": np.int64, "uint64": np.uint64}[kind])}


def _base_layout(manifest: Manifest, arrays: Mapping[str, Array], settings: BuildSettings) -> Layout:
    rows = manifest["rows"]
    nodes = manifest["nodes"]
    dimension = manifest["source_dimension"]
    indexed = manifest["indexed_dimension"] if manifest["transform"] else dimension
    layout: Layout = {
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
        raise damaged("its manifest gives a negative number for the search graph")
    (_, width), kind = layout["vectors"]
    if "route_centres" in arrays:
        parts = max(len(arrays["route_centres"]), 1)
        layout |= {"route_centres": ((parts, width), kind), "route_entries": ((parts, 2), np.int64)}
        if not 0 <= arrays["route_entries"].min() <= arrays["route_entries"].max() <= max(nodes, 1024):
            raise damaged("route_entries.npy names a node outside the graph")
    if own := manifest["near_copies"]["vectors"]:
        layout["near_copy_vectors"] = ((own, width), kind)
        layout["near_copy_row_slots"] = ((rows,), np.uint32)
    centres = {"codec_centre": indexed}
    if manifest["transform"]:
        width, kind = stored_layout(settings.codec, dimension)
        layout["source_vectors"] = ((nodes, width), kind)
        centres["source_codec_centre"] = dimension
    if settings.codec != "float32":
        layout |= {name: ((size,), np.float32) for name, size in centres.items()}
    return layout | _id_layout(manifest["id_type"], arrays, rows)
