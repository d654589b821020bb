"""Convert the Bioconductor package bladderbatch into the file that `condo_sc.datasets.bladderbatch` reads.

apt-get download r-bioc-bladderbatch && dpkg-deb -x r-bioc-bladderbatch_*.deb unpacked
pip install rdata
python scripts/convert_bladderbatch.py unpacked
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import rdata

DATA = Path(__file__).parents[1] / "src/condo_sc/datasets/_data"
CREDIT = """\
bladderbatch.npz holds the data of the Bioconductor package bladderbatch {version}
(https://bioconductor.org/packages/bladderbatch/), as distributed in Debian's r-bioc-bladderbatch.

Measured by Dyrskjøt et al. (2004) and packaged by Jeffrey T. Leek.
Copyright 2014-2019 Jeffrey T. Leek. Licensed under the Artistic License 2.0, which follows.

This is a modified version, made by scripts/convert_bladderbatch.py. The R ExpressionSet became a NumPy
archive, the matrix was transposed and rounded to 32-bit floats, batch numbers became text, and the
column that numbered the samples was dropped.


The Artistic License 2.0

"""


def convert(root: Path) -> None:
    package = root / "usr/lib/R/site-library/bladderbatch"
    with warnings.catch_warnings():
        # rdata has no class for Bioconductor's objects, and hands back their slots instead.
        warnings.filterwarnings("ignore", "Missing constructor|Unknown encoding")
        expression_set = rdata.read_rda(package / "data/bladderdata.rda")["bladderEset"]
    values = expression_set.assayData["exprs"]
    probes, samples = (values.coords[dim].to_numpy().tolist() for dim in values.dims)
    sheet = expression_set.phenoData.data.loc[samples]
    np.savez_compressed(
        DATA / "bladderbatch.npz",
        X=np.ascontiguousarray(values.to_numpy().T, dtype="<f4"),
        probes=probes,
        samples=samples,
        batch=[str(int(batch)) for batch in sheet["batch"]],
        cancer=sheet["cancer"].tolist(),
        outcome=sheet["outcome"].tolist(),
    )

    version = (package / "DESCRIPTION").read_text("utf-8").split("Version:")[1].split()[0]
    notice = (root / "usr/share/doc/r-bioc-bladderbatch/copyright").read_text("utf-8")
    licence = ["" if line == " ." else line[1:] for line in notice.split("License: Artistic-2.0\n")[-1].splitlines()]
    text = CREDIT.format(version=version) + "\n".join(licence).rstrip() + "\n"
    (DATA / "LICENSE-bladderbatch.txt").write_text(text, "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="the unpacked Debian package, or / where it is installed")
    convert(parser.parse_args().root)
