"""Our registration and tensor fit as nodes in a nipype graph of your own: python own_graph.py DWI_FILE OUTPUT_DIR

DWI_FILE is a series that has already been corrected, with its .bval and .bvec files beside it.
"""

import sys
import tempfile
from pathlib import Path

from bids_cnn.workflows.interfaces import ExtractB0, FitTensor, Register  # isort: skip (no version check in nipype)
from nipype import DataSink, Node, Workflow

if __name__ == "__main__":
    image, output = (str(Path(word).resolve()) for word in sys.argv[1:])
    stem = image.split(".nii")[0]
    series = {"in_file": image, "bval_file": f"{stem}.bval", "bvec_file": f"{stem}.bvec"}
    b0 = Node(ExtractB0(in_file=image, bval_file=series["bval_file"]), "b0")
    register = Node(Register(contrast="t2"), "register")
    tensor = Node(FitTensor(**series), "tensor")
    sink = Node(DataSink(base_directory=output), "sink")
    with tempfile.TemporaryDirectory() as scratch:
        yours = Workflow("yours", base_dir=scratch)
        yours.connect(b0, "reference_file", register, "in_file")
        yours.connect(register, "mask_file", tensor, "mask_file")
        yours.connect(tensor, "md_file", sink, "maps")
        yours.run()
