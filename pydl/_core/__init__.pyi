"""Type stubs for the one compiled extension. They mirror the modules of ext/ that Python code imports."""
