import sys

from vdsoscope.importing import own_import_path

sys.path[:] = own_import_path()  # `python -m` has put the working folder and PYTHONPATH first

from vdsoscope.cli import main  # noqa: E402

main()
