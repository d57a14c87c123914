"""A program that runs the script or `-m` module that it is given, up to parsing its arguments."""

import argparse
import os
import runpy
import sys
from unittest.mock import MagicMock


def stopping_after(parse):
    def stop(*arguments):
        argparse.ArgumentParser.parse_known_args = parse_known_args
        parse(*arguments)
        print("parsed")
        sys.exit()

    return stop


if __name__ == "__main__":
    sys.modules["cpprb"] = MagicMock()  # A peer of the extra `bench`, which CI does not install.
    parser = argparse.ArgumentParser
    parse_known_args = parser.parse_known_args
    parser.parse_args = stopping_after(parser.parse_args)
    parser.parse_known_args = stopping_after(parse_known_args)
    if sys.argv[1] == "-m":
        del sys.argv[:2]
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        del sys.argv[0]
        sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
        runpy.run_path(sys.argv[0], run_name="__main__")
