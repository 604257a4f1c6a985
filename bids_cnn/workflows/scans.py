"""The nipype workflow of one scan. Each can be put into a larger graph; its last node is called ``record``."""

from functools import partial
from pathlib import Path
from typing import Any

from nipype import Node, Workflow

from bids_cnn.bids.layout import Scan
from bids_cnn.bids.philips import get_philips_scaling
from bids_cnn.bids.scan_types import SCANNER
from bids_cnn.engine.nodes import add_node
from bids_cnn.preprocessing.derivatives import describe_scan
from bids_cnn.preprocessing.dwi.encoding import encoding_of, get_series_encodings
from bids_cnn.workflows import interfaces as nodes


def _begin(scan: Scan, output: Path) -> tuple[Workflow, dict[str, Any], dict[str, Any]]:
    place = {"output_dir": str(output.absolute()), "stem": scan.name.stem}
    return Workflow(str(scan.name).replace("+", "_")), place, describe_scan(scan)


def _b0_of(workflow: Workflow, scan: Scan, b0_threshold: float, name: str = "") -> Node:
    tables: dict[str, Any] = {"bval_file": scan.files.get("bval"), "b0_threshold": b0_threshold}
    return add_node(workflow, nodes.ExtractB0, node_name=name, in_file=scan.files["image"], **tables)


def _add_distortion(workflow: Workflow, scan: Scan, reverse: Scan, b0: Node, b0_threshold: float) -> Node:
    """Add the nodes that estimate the susceptibility field, and return the last."""
    reverse_b0 = _b0_of(workflow, reverse, b0_threshold, "reverse_b0")
    echo_times = {scan.metadata.get("EchoTime"), reverse.metadata.get("EchoTime")} - {None}
    return add_node(
        workflow,
        nodes.EstimateDistortion,
        in_file=(b0, "reference_file"),
        reverse_file=(reverse_b0, "reference_file"),
        encodings=[encoding_of(scan, scan), encoding_of(reverse, scan)],
        same_contrast=len(echo_times) < 2,
    )


def _add_tensor_fit(
    workflow: Workflow, scan: Scan, reference: Node, registered: Node, b0_threshold: float
) -> list[Node]:
    """Add the nodes from a series to its tensor maps, and return them. Another tool's series is already corrected."""
    if scan.producer:
        fitted = add_node(
            workflow,
            nodes.FitTensor,
            registered,
            in_file=scan.files["image"],
            bval_file=scan.files["bval"],
            bvec_file=scan.files["bvec"],
            b0_threshold=b0_threshold,
        )
        return [fitted]
    corrected = add_node(
        workflow,
        nodes.CorrectMotion,
        reference,
        registered,
        in_files=[series.files["image"] for series in scan.series],
        bval_files=[series.files["bval"] for series in scan.series],
        bvec_files=[series.files["bvec"] for series in scan.series],
        encodings=get_series_encodings(scan),
        b0_threshold=b0_threshold,
    )
    fitted = add_node(workflow, nodes.FitTensor, registered, corrected, b0_threshold=b0_threshold)
    return [corrected, fitted]


def diffusion_workflow(scan: Scan, output: Path, b0_threshold: float = 100) -> Workflow:
    """Build the graph from diffusion series, an ADC map or another tool's tensor maps, to our maps and findings.

    Args:
        scan: The series of one acquisition with its fieldmap, a scanner's ADC map, or another tool's results.
        output: The folder that the last node writes to.
        b0_threshold: The highest b-value that counts as 0, in s/mm².

    Returns:
        A nipype workflow whose last node is called ``record``.
    """
    workflow, place, about = _begin(scan, output)
    has_maps = "md" in scan.files or scan.producer == SCANNER
    if scan.producer == SCANNER:
        reference = add_node(
            workflow,
            nodes.ImportADC,
            in_file=scan.files["image"],
            bval_file=scan.files.get("bval"),
            philips_scaling=get_philips_scaling(scan.metadata),
            b0_threshold=b0_threshold,
        )
    elif has_maps:
        map_files = {role: str(path) for role, path in scan.files.items() if role != "image"}
        reference = add_node(workflow, nodes.ImportTensorMaps, map_files=map_files, about=about)
    else:
        reference = _b0_of(workflow, scan, b0_threshold)
    if scan.reverse:
        reference = _add_distortion(workflow, scan, scan.reverse, reference, b0_threshold)
    registered = add_node(
        workflow,
        nodes.Register,
        in_file=(reference, "reference_file"),
        contrast="t2",
        mask_file=scan.files.get("mask"),
        source_files=[series.files["image"] for series in scan.series],
    )
    sources = [reference, registered]
    if not has_maps:
        sources += _add_tensor_fit(workflow, scan, reference, registered, b0_threshold)
    sources.append(add_node(workflow, nodes.OutlineDiffusivity, *sources))
    sources.append(add_node(workflow, nodes.WriteRegistration, reference, registered, **place, datatype="dwi"))
    add_node(workflow, nodes.WriteTensorMaps, *sources, node_name="record", **place, about=about)
    return workflow


def anatomy_workflow(scan: Scan, output: Path) -> Workflow:
    """Build the graph from a T1w scan, or from another tool's tissue map, to grey-matter maps and regional volumes.

    Args:
        scan: A T1w scan, or another tool's results.
        output: The folder that the last node writes to.

    Returns:
        A nipype workflow whose last node is called ``record``.
    """
    workflow, place, about = _begin(scan, output)
    add = partial(add_node, workflow)
    image = scan.files["image"]
    sources = []
    contrast = "gm"
    if image != scan.files.get("gm"):
        contrast = "t1"
        sources.append(add(nodes.SegmentStructures, in_file=image))
    registered = add(nodes.Register, *sources, in_file=image, contrast=contrast)
    sources.append(registered)

    tissues: dict[str, Any] = {"gm_file": scan.files.get("gm"), "reference_file": image}
    if not scan.producer:
        segmented = add(nodes.SegmentTissues, *sources, in_file=image)
        tissues = {"gm_file": (segmented, "gm_file"), "reference_file": (segmented, "corrected_file")}
        sources.append(segmented)
    reference = tissues["reference_file"]
    sources.append(add(nodes.WriteRegistration, registered, reference_file=reference, **place, datatype="anat"))
    if contrast == "t1":
        sources.append(add(nodes.SegmentHippocampi, registered, reference_file=reference))
    add(nodes.WriteGreyMatter, *sources, node_name="record", contrast=contrast, **tissues, **place, about=about)
    return workflow
