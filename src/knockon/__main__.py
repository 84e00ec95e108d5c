import sys

from knockon.cli import main

sys.exit(main())
