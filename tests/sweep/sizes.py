"""How much the suite tries. CI sets NUNCHI_FULL_SWEEP=1."""

import os

IS_FULL = os.environ.get("NUNCHI_FULL_SWEEP") == "1"
