"""Where vdsoscope's own Python processes look for modules."""

import os
import site
import sys


def own_import_path() -> list[str]:
    """`sys.path`, with the folders of the user's program last: its select.py must not stand in for Python's."""
    standard_library = os.path.dirname(os.__file__)
    around_package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    installed = {*site.getsitepackages(), site.getusersitepackages()}

    def rank(folder: str) -> tuple[bool, bool, bool]:
        is_standard = folder == standard_library or os.path.basename(folder) == "lib-dynload"
        is_checkout = folder == around_package and folder not in installed
        return is_standard, is_checkout, folder in installed

    return sorted(map(os.path.abspath, sys.path), key=rank, reverse=True)
