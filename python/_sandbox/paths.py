"""The paths of the standard library and of site-packages in Pyodide's file system."""

import sys

_MAJOR, _MINOR = sys.version_info[:2]

STANDARD_LIBRARY = f"/lib/python{_MAJOR}{_MINOR}.zip"
SITE_PACKAGES = f"/lib/python{_MAJOR}.{_MINOR}/site-packages"
