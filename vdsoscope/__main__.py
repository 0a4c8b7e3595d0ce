from vdsoscope.cli import main

main()
